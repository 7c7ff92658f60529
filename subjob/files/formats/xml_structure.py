"""The tree of element paths in an XML document, and the choice of the path that holds the records."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from subjob.files import limits
from subjob.files.formats.records import choose_record_path
from subjob.files.headers import ReadRequest

SCHEMA_INSTANCE = "http://www.w3.org/2001/XMLSchema-instance"

type ElementPath = tuple[str, ...]  # of the elements from the root down


class Tag(NamedTuple):
    namespace: str
    name: str
    prefix: str

    @property
    def qualified_name(self) -> str:
        return f"{self.prefix or self.namespace}:{self.name}" if self.namespace else self.name


@lru_cache(limits.MAX_COLUMNS)
def parse_tag(text: str) -> Tag:
    """Split expat's `namespace}name}prefix`, and restore the characters that a writer had to escape."""
    namespace, name, prefix = [*text.split("}"), ""][:3] if "}" in text else ("", text, "")
    name = re.sub(r"_x(0?[0-9A-F]{4,5}|10[0-9A-F]{4})_", lambda code: chr(int(code[1], 16)), name)
    return Tag(namespace, name, prefix)


@dataclass(eq=False, slots=True)
class ElementNode:
    """All the elements that have the same names from the root down."""

    names: ElementPath
    parent: ElementNode | None = None
    namespace: str = ""
    children: dict[str, ElementNode] = field(default_factory=dict)  # by name
    by_tag: dict[str, ElementNode] = field(default_factory=dict)  # the same, by expat's tag
    attribute_names: dict[str, str] = field(default_factory=dict)  # by expat's tag; "" if it is ignored
    count: int = 0
    repeat_count: int = 0  # of the elements that are not the first of this path in their parent
    last_parent: int = -1  # the number of the parent that held the last one
    has_attributes: bool = False
    has_amounts: bool = False  # the first value of some attribute is a number that is no identifier
    has_text: bool = False
    follows_record: bool = False  # some element of this path comes after a record within its parent

    @property
    def has_fields(self) -> bool:
        return bool(self.children) or self.has_attributes

    @property
    def field_names(self) -> list[str]:
        return [*filter(None, self.attribute_names.values()), *self.children]

    def iter_ancestors(self) -> Iterator[ElementNode]:
        """Yield the parent first and the document's root element last."""
        node = self.parent
        while node and node.names:
            yield node
            node = node.parent

    def find_candidates(self) -> list[ElementNode]:
        """Return the possible records at this path or inside it."""
        if self.count > 1:
            return [self]
        values, inner = self.split_children()
        repeated = [node for node in inner if node.count > 1]
        if values:
            return [self, *repeated]
        return [self, *inner] if self.has_attributes and not repeated else inner

    def split_children(self) -> tuple[list[ElementNode], list[ElementNode]]:
        """Return the children that are plain values, and the candidates among the others."""
        children = self.children.values()
        inner = [node for child in children if child.has_fields for node in child.find_candidates()]
        return [child for child in children if not child.has_fields], inner


class InheritedField(NamedTuple):
    """An attribute or a plain child of an ancestor, which each record inside that ancestor gets."""

    column: str
    ancestor: ElementPath
    name: str
    is_attribute: bool


class RecordLayout(NamedTuple):
    record: ElementPath = ()
    # The elements in a record that have fields and repeat in some parent. They are lists even if alone.
    lists: frozenset[ElementPath] = frozenset()
    # The elements in a record that have both text and children, possibly in different records.
    mixed: frozenset[ElementPath] = frozenset()
    inherited: tuple[InheritedField, ...] = ()


class NameResolver:
    """Names elements and attributes. A name keeps its prefix only where that distinguishes two fields."""

    def __init__(self, request: ReadRequest) -> None:
        self._request = request
        self._namespaces: dict[tuple[ElementPath, bool, str], set[str]] = {}  # kept from one pass to the next
        self._is_stale = False

    def resolve_name(self, owner: ElementNode, tag: Tag, is_attribute: bool) -> str:
        namespaces = self._namespaces.setdefault((owner.names, is_attribute, tag.name), set())
        self._is_stale |= bool(namespaces) and tag.namespace not in namespaces
        namespaces.add(tag.namespace)
        if tag.namespace == ("" if "" in namespaces else owner.namespace):
            return tag.name
        # A schema's `g:title` must match even in a file that has no plain `title`.
        column = ".".join((*owner.names[-1:], tag.qualified_name))
        is_requested = self._request.count_matches([tag.qualified_name, column])
        return tag.qualified_name if len(namespaces) > 1 or is_requested else tag.name

    def reset_stale(self) -> bool:
        """Return whether a collision was found in this pass, so that earlier names may be wrong."""
        is_stale, self._is_stale = self._is_stale, False
        return is_stale


def choose_layout(path: Path, nodes: list[ElementNode], request: ReadRequest) -> RecordLayout:
    """`nodes` are in document order, so the first is the root."""
    choices = nodes if request.options.record else find_record_candidates(nodes[0], request)
    if not request.options.record and len(choices) > 1:
        choices = _add_nested_choices(choices, nodes)
    by_name: Mapping[str, ElementNode] = {".".join(node.names): node for node in choices}
    if not by_name:
        return RecordLayout()
    return build_layout(by_name[choose_record_path(path, list(by_name), request.options)], nodes, request)


def find_record_candidates(root: ElementNode, request: ReadRequest) -> list[ElementNode]:
    values, inner = root.split_children()
    candidates = inner + [value for value in values if value.count > 1]
    if any(node.count > 1 for node in candidates) or not values:
        return candidates  # the root's own values only describe the file
    value_names = [node.names[-1] for node in values]
    is_record = not (candidates and request.schema) or request.count_matches(value_names)
    return [root, *candidates] if is_record else candidates


def _add_nested_choices(candidates: list[ElementNode], nodes: list[ElementNode]) -> list[ElementNode]:
    """Also offer the children that have several fields: a list may have a single item in this file."""
    outermost = {node for node in candidates if not set(node.iter_ancestors()) & set(candidates)}
    nested = [node for node in nodes if node.parent in outermost and len(node.field_names) > 1]
    choices = {*candidates, *nested}
    return [node for node in nodes if node in choices]


def _unwrap_groups(node: ElementNode, request: ReadRequest) -> ElementNode:
    """Return the items of an element that only groups them, so that one group and many give the same rows."""
    while len(node.children) == 1 and node.has_attributes and not node.has_text:
        [child] = node.children.values()
        item_names = [name for name in child.field_names if name not in node.field_names]
        if request.schema:
            is_group = request.count_matches(item_names) > 0 and not request.count_matches([child.names[-1]])
        else:  # a group with no item would have no row, and a group's amount would repeat in each row
            has_items = child.repeat_count > 0 and child.count - child.repeat_count == node.count
            is_group = has_items and not (node.has_amounts or child.has_text)
        if not (is_group and child.has_fields):
            break
        node = child
    return node


def build_layout(record: ElementNode, nodes: list[ElementNode], request: ReadRequest) -> RecordLayout:
    if not request.options.record and len(record.names) > 1:
        record = _unwrap_groups(record, request)
    inner = [node for node in nodes if record in node.iter_ancestors()]
    return RecordLayout(
        record.names,
        frozenset(node.names for node in inner if node.repeat_count and node.has_fields),
        frozenset(node.names for node in (record, *inner) if node.has_text and node.children),
        tuple(_find_inherited_fields(record, request)),
    )


def _find_inherited_fields(record: ElementNode, request: ReadRequest) -> Iterator[InheritedField]:
    used_names = {*record.field_names, record.names[-1]}
    for ancestor in record.iter_ancestors():
        attributes = [(name, True) for name in dict.fromkeys(ancestor.attribute_names.values()) if name]
        values = [
            (name, False)
            for name, child in ancestor.children.items()
            if not (child is record or child.has_fields or child.repeat_count or child.follows_record)
        ]
        for name, is_attribute in attributes + values:
            dotted_name = f"{ancestor.names[-1]}.{name}"
            is_plain = is_attribute and name not in used_names and not request.count_matches([dotted_name])
            column = name if is_plain else dotted_name
            # The root's fields describe the file, such as its version, so they are read only on request.
            if column not in used_names and (len(ancestor.names) > 1 or request.count_matches([column])):
                used_names.add(column)
                yield InheritedField(column, ancestor.names, name, is_attribute)
