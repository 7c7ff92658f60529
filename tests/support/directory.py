"""OpenLDAP on loopback, with TLS, a small size limit for most users, and some people and groups."""

import socket
import subprocess
from base64 import b64encode
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from tests.support.certificates import create_private_ca
from tests.support.programs import find_program
from tests.support.servers import reserve_port, run_process

ROOT = "dc=example,dc=com"
PEOPLE = f"ou=people,{ROOT}"
READER, LIMITED, PASSWORD = f"cn=reader,{ROOT}", f"cn=limited,{ROOT}", "ldap-s3cret"
PHOTO = bytes(range(256))
EXTRA_PEOPLE = 1_100  # more than two pages


@dataclass
class Slapd:
    url: str
    tls_url: str
    authority: Path


def _format_entry(dn, **attributes):
    pairs = [
        (name, item)
        for name, value in attributes.items()
        for item in (value if type(value) is list else [value])
    ]
    encoded = ((name, value if isinstance(value, bytes) else value.encode()) for name, value in pairs)
    return f"dn: {dn}\n" + "".join(f"{name}:: {b64encode(value).decode()}\n" for name, value in encoded)


def _format_person(uid, name, **more):
    return _format_entry(
        f"uid={uid},{PEOPLE}", **{"objectClass": "inetOrgPerson", "uid": uid, "cn": name, "sn": uid} | more
    )


def _iter_entries():
    yield _format_entry(ROOT, objectClass="domain", dc="example")
    for name in ("reader", "limited"):
        yield _format_entry(
            f"cn={name},{ROOT}", objectClass="person", cn=name, sn=name, userPassword=PASSWORD
        )
    yield _format_entry(PEOPLE, objectClass="organizationalUnit", ou="people")
    mails = ["an@example.com", "an.nguyen@example.com"]
    yield _format_person(
        "an", "Nguyễn An", ou="Sales (EU)", mail=mails, jpegPhoto=PHOTO, userPassword="an-s3cret"
    )
    account = {"objectClass": ["inetOrgPerson", "posixAccount"], "homeDirectory": "/", "gidNumber": "1"}
    yield _format_person(
        "bo", "Bo", ou="Sales (EU)", mail="bo@example.com", employeeNumber="007", uidNumber="1001", **account
    )
    for number in range(EXTRA_PEOPLE):
        yield _format_person(f"u{number}", f"User {number}", ou="Stores")
    members = [f"uid={uid},{PEOPLE}" for uid in ("an", "bo")]
    yield _format_entry(f"cn=sales,{ROOT}", objectClass="groupOfNames", cn="sales", member=members)
    yield _format_entry(f"ou=branches,{ROOT}", objectClass="organizationalUnit", ou="branches")
    elsewhere = {
        "objectClass": ["referral", "extensibleObject"],
        "ref": f"ldap://127.0.0.1:{reserve_port()}/ou=north",
    }
    yield _format_entry(f"ou=north,ou=branches,{ROOT}", ou="north", **elsewhere)


def _is_listening(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


@contextmanager
def run_slapd(directory, tls=True):
    authority, (port, tls_port) = create_private_ca(), (reserve_port(), reserve_port())
    authority.cert_pem.write_to_path(directory / "authority.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(directory / "server.pem")
    schemas = next(filter(Path.exists, map(Path, ("/etc/ldap/schema", "/etc/openldap/schema"))))
    settings = [
        *(f"include {schemas}/{name}.schema" for name in ("core", "cosine", "inetorgperson", "nis")),
        *(["modulepath /usr/lib/ldap", "moduleload back_mdb"] if Path("/usr/lib/ldap").exists() else []),
        *(f"TLSCertificate{kind}File {directory}/server.pem" for kind in ("", "Key") if tls),
        *("sizelimit 600", "database mdb", f"suffix {ROOT}", f"directory {directory}", "dbnosync"),
        f'limits dn.exact="{READER}" size=500 size.prtotal=unlimited',
    ]
    (directory / "slapd.conf").write_text("\n".join(settings) + "\n")
    program = [find_program("slapd"), "-f", directory / "slapd.conf"]
    subprocess.run(
        [program[0], "-T", "add", "-q", *program[1:]], input="\n".join(_iter_entries()).encode(), check=True
    )
    server = Slapd(f"ldap://127.0.0.1:{port}", f"ldaps://127.0.0.1:{tls_port}", directory / "authority.pem")
    urls = f"{server.url} {server.tls_url}" if tls else server.url
    with run_process([*program, "-d", "0", "-h", urls], directory / "log", lambda: _is_listening(port)):
        yield server
