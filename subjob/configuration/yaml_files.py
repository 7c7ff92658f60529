"""The YAML parser for contexts, schemas, tables files and prefect.yaml."""

from pathlib import Path
from typing import Any, override

import yaml
from yaml.composer import Composer

from subjob.errors import InputError, SubjobError, UsageError


class _DuplicateKeyError(yaml.MarkedYAMLError):
    """`problem` is the key."""


class _UniqueKeyComposer(Composer):
    """PyYAML would silently keep the last of two equal keys."""

    @override
    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node, names = super().compose_mapping_node(anchor), set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in names:
                    raise _DuplicateKeyError(problem=key.value, problem_mark=key.start_mark)
                names.add(key.value)
        return node


class TextLoader(_UniqueKeyComposer, yaml.BaseLoader):
    """Every scalar is a string, so the password 0123 and the column `no` keep their spelling."""


class TypedLoader(_UniqueKeyComposer, yaml.SafeLoader):
    """Scalars have YAML's types."""


def read_content(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        cause, remedy = f"{path} can't be read: {error.strerror}.", "Check the path."
        if isinstance(error, FileNotFoundError):
            raise InputError(cause, remedy, id="file.not_found", path=path) from None
        raise InputError(cause, remedy, id="file.unreadable", path=path) from None


def parse_yaml(
    content: bytes,
    path: Path,
    syntax_remedy: str,
    loader: type[TextLoader | TypedLoader] = TextLoader,
    error_type: type[SubjobError] = UsageError,
) -> Any:
    """PyYAML's own messages are not shown, because they quote the line, which may hold a password."""
    try:
        return yaml.load(content, loader)
    except (yaml.YAMLError, RecursionError) as error:
        line = mark.line + 1 if (mark := getattr(error, "problem_mark", None)) else None
        location = f"{path}, line {line}," if line else path
        if isinstance(error, _DuplicateKeyError):
            cause, remedy = f"{location} has the key {error.problem} twice.", "Remove or merge the entries."
            raise error_type(cause, remedy, id="yaml.duplicate_key", path=path, line=line) from None
        remedy = format_no_break_space_hint(content) or syntax_remedy
        cause = f"{location} is not YAML in UTF-8."
        raise error_type(cause, remedy, id="yaml.invalid", path=path, line=line) from None


def format_no_break_space_hint(content: bytes) -> str:
    """Return a remedy if the content has U+00A0, which looks like a space but is a letter to YAML."""
    for number, line in enumerate(content.split(b"\n"), 1):
        if "\N{NBSP}".encode() in line:
            return f"Line {number} has a no-break space (U+00A0). Replace it by a space."
    return ""
