"""The entries of an LDAP directory as a source. They are all fetched before anything is written."""

import re
from collections.abc import Callable, Collection, Sequence
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

from subjob.configuration.services import Service
from subjob.errors import InputError
from subjob.files.formats.records import JsonNumber
from subjob.schemas import Type
from subjob.services.directory import LdapConnection, LdapEntry, Search, open_directory
from subjob.sources.flattening import Flattener

DN = "dn"

_SYNTAX = "1.3.6.1.4.1.1466.115.121.1."
_BOOLEAN, _TIME = f"{_SYNTAX}7", f"{_SYNTAX}24"
_INTEGERS = (f"{_SYNTAX}27", "1.2.840.113556.1.4.906")  # the second is Active Directory's large integer
_BINARY = [f"{_SYNTAX}{number}" for number in (4, 5, 8, 9, 10, 23, 28, 40)]
_DEFAULT_BINARY_NAMES = ("jpegphoto", "thumbnailphoto", "usercertificate")
_DEFAULT_LIST_NAMES = ("objectclass", "member", "memberof", "uniquemember", "memberuid", "proxyaddresses")
_PASSWORD = re.compile(
    r"(password|pwd|passwordhistory|pwdhistory|krb\w*key|nthash|hashes)(;|$)", re.IGNORECASE
)


def build_search_origin(service: Service, search: Search) -> str:
    """Return a name that searches share if they ask for the same attributes."""
    return " ".join([service.name, *sorted(search.attributes)])


def fetch_entries(
    service: Service,
    search: Search,
    children: Collection[str] = (),
    key: Sequence[str] = (DN,),
    on_entries: Callable[[int], object] = lambda count: None,
) -> tuple[Flattener, list[str]]:
    """Return the entries, and the URLs of the referrals to other servers."""
    flattener = Flattener(f"the directory {service.name}", children, key)
    with open_directory(service) as directory:
        reader = _EntryReader(directory, search, children)
        requested = [name for name in search.attributes if name not in ("*", "+", *children)]
        flattener.records.add_names([DN, *requested])
        flattener.seen_children.update(name for name in children if name in search.attributes)
        for entry in directory.iter_entries(search):
            flattener.add(reader.build_record(entry))
            on_entries(1)
        for name in filter(reader.is_binary, {*requested, *reader.converters} - reader.multivalued_names):
            flattener.records.types[name] = Type.BINARY
        for name in filter(reader.is_binary, children):
            flattener.children[name].types["value"] = Type.BINARY
    return flattener, directory.referrals


class _EntryReader:
    def __init__(self, directory: LdapConnection, search: Search, children: Collection[str]) -> None:
        self._directory = directory
        # The server answers with its own name for an attribute, which may differ from the requested one.
        names = (*search.attributes, *children)
        self._aliases = {
            alias.lower(): name for name in names for alias in directory.get_attribute_names(name)
        }
        self._list_names = {*_DEFAULT_LIST_NAMES, *map(str.lower, search.lists)}
        self._binary_names = {*_DEFAULT_BINARY_NAMES, *map(str.lower, search.binary)}
        self.converters: dict[str, Callable[[bytes], Any]] = {}
        self.multivalued_names: set[str] = set()

    def build_record(self, entry: LdapEntry) -> dict[str, Any]:
        record: dict[str, Any] = {DN: entry[0]}
        for server_name, values in entry[1].items():
            alias = server_name.lower()
            requested = self._aliases.get(alias) or self._aliases.get(alias.removesuffix(";binary"))
            if not values or (not requested and _PASSWORD.search(server_name)):
                continue
            name = requested or server_name.removesuffix(";binary")
            if name not in self.converters:
                self.converters[name] = self._choose_converter(name)
            try:
                items = list(map(self.converters[name], values))
            except ValueError:
                raise InputError(
                    f"A value of {name} in the directory {self._directory.name} can't be read.",
                    f"If it holds bytes, add {name} to binary.",
                    id="ldap.invalid_value",
                    service=self._directory.name,
                    column=name,
                ) from None
            if is_list := len(items) > 1 or name.lower() in self._list_names:
                self.multivalued_names.add(name)
            record[name] = items if is_list else items[0]
        return record

    def is_binary(self, name: str) -> bool:
        return self._choose_converter(name) is _format_hex

    def _choose_converter(self, name: str) -> Callable[[bytes], Any]:
        syntax = self._directory.get_syntax(name)
        if name.lower() in self._binary_names:
            return _format_hex
        if name.lower() == "objectguid":
            return lambda data: str(UUID(bytes_le=data))
        if name.lower() == "objectsid":
            return _format_security_id
        if syntax in _BINARY or name.lower().endswith(";binary"):
            return _format_hex
        if syntax in _INTEGERS:
            return lambda data: JsonNumber(int(data))
        return {_BOOLEAN: _parse_boolean, _TIME: _parse_timestamp}.get(syntax, bytes.decode)


def _format_hex(data: bytes) -> str:
    return f"\\x{data.hex()}"


def _parse_boolean(data: bytes) -> bool:
    return data.upper() == b"TRUE"


def _parse_timestamp(data: bytes) -> str:
    text = data.decode()
    return datetime.fromisoformat(f"{text[:8]}T{text[8:]}").astimezone(UTC).isoformat()


def _format_security_id(data: bytes) -> str:
    parts = (int.from_bytes(data[start : start + 4], "little") for start in range(8, len(data), 4))
    return "-".join(map(str, ("S", data[0], int.from_bytes(data[2:8]), *parts)))
