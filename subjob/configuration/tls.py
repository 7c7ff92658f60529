"""The TLS context of every client: HTTPS, SOAP, S3, LDAP, SMTP and MySQL."""

import os
import ssl
from pathlib import Path

import certifi

from subjob.errors import UsageError


def create_tls_context(ca_file: str | None = None) -> ssl.SSLContext:
    """Return a context that verifies the certificate chain and the host name.

    It trusts only `ca_file` if that is given. Otherwise it trusts SSL_CERT_FILE and the system's CAs.
    """
    environment_ca_file = None if ca_file else os.environ.get("SSL_CERT_FILE")
    if environment_ca_file and not Path(environment_ca_file).is_file():  # OpenSSL would ignore it
        cause = f"SSL_CERT_FILE is {environment_ca_file}, which is not a file."
        remedy = "Set it to the PEM file of your certificate authority, or unset it."
        raise UsageError(cause, remedy, id="tls.ca_file_not_found", path=environment_ca_file)
    context = ssl.create_default_context(cafile=ca_file)
    if not (ca_file or environment_ca_file or os.environ.get("SSL_CERT_DIR")):
        context.load_verify_locations(certifi.where())  # some Python builds find no system store
    # Python's strict RFC 5280 profile refuses the CAs that easy-rsa and MySQL generate. curl accepts them.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context
