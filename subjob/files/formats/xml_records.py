"""XML records: one element for each row, whose attributes and children are its fields."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, override
from xml.parsers import expat

from subjob.errors import InputError
from subjob.files import limits
from subjob.files.batches import FileTable
from subjob.files.disk import iter_text_chunks, open_decompressed
from subjob.files.formats.records import ParsedRecords, Record
from subjob.files.formats.xml_output import write
from subjob.files.formats.xml_structure import (
    SCHEMA_INSTANCE,
    ElementNode,
    ElementPath,
    NameResolver,
    RecordLayout,
    build_layout,
    choose_layout,
    find_record_candidates,
    parse_tag,
)
from subjob.files.headers import ReadRequest
from subjob.files.inference.header_words import is_key_name
from subjob.files.options import FileOptions

__all__ = ["open_table", "read_document", "write"]

_CHUNK_BYTES = limits.MEBIBYTE
_ENTITY = re.compile(r"&(?!(?:amp|lt|gt|quot|apos);)[\w.:-]+;")
_XSI_TYPE = "xsi:type"
_BUILTIN_TYPE = re.compile(r"(?i)(?:xsd?|soap-?enc):")  # such as xsd:string, which says nothing about the row
_NUMBER = re.compile(r"\s*[-+]?\d[\d.,]*\s*")

type Content = list[str | Content]  # an element's own text, and the content of each child, in order


def open_table(path: Path, request: ReadRequest) -> FileTable:
    """The file's start shows which elements are the records. It is parsed again if the rest disagrees."""
    options, resolver = request.options, NameResolver(request)
    layout = _infer_initial_layout(path, request, resolver)
    while True:
        collector, parsed = _RecordCollector(path, resolver, layout), ParsedRecords(path)
        parsed.add(collector.iter_records(options))
        if resolver.reset_stale():
            continue
        if (actual_layout := choose_layout(path, collector.nodes, request)) == layout:
            break
        layout = actual_layout
    if collector.has_external_dtd:
        _refuse_entities_in_attributes(path, options)
    return parsed.build_table(request, has_typed_strings=False)


def _read_outline(
    path: Path, resolver: NameResolver, options: FileOptions, chunk_count: int | None
) -> _Outline:
    """Parse the first `chunk_count` chunks, or all, again until the names are stable."""
    while True:
        outline = _Outline(path, resolver)
        for _ in islice(_parse_chunks(path, outline, options), chunk_count):
            pass
        if not resolver.reset_stale():
            return outline


def _infer_initial_layout(path: Path, request: ReadRequest, resolver: NameResolver) -> RecordLayout:
    """Return the layout that the file's first chunk suggests, or an empty one."""
    nodes = _read_outline(path, resolver, request.options, 1).nodes
    with suppress(InputError):
        layout = choose_layout(path, nodes, request) if nodes else RecordLayout()
        # An element that hasn't repeated yet may be the wrapper of the whole file.
        if any(node.names == layout.record and node.count > 1 for node in nodes):
            return layout
    return RecordLayout()


def read_document(
    path: Path, options: FileOptions
) -> tuple[dict[str, Any], list[ElementPath], list[ElementPath]]:
    """Return the document as nested dictionaries, all element paths, and those of possible records."""
    request = ReadRequest(None, options)
    resolver = NameResolver(request)
    outline = _read_outline(path, resolver, options, None)
    if outline.has_external_dtd:
        _refuse_entities_in_attributes(path, options)
    root = outline.nodes[0]
    collector = _RecordCollector(path, resolver, build_layout(root, outline.nodes, request))
    for _ in _parse_chunks(path, collector, options):
        collector.unfinished_bytes = 0  # the root is no row, so it may be of any size
    candidates = [node.names for node in find_record_candidates(root, request)]
    document = {root.names[0]: collector.complete_records[0][1] or None}
    return document, [node.names for node in outline.nodes], candidates


def _parse_chunks(path: Path, target: _Outline, options: FileOptions) -> Iterator[None]:
    """Parse the file, pausing after each chunk. It may declare no entities, and nothing is fetched."""
    parser = expat.ParserCreate(namespace_separator="}")

    def refuse_declaration(*_: object) -> None:
        raise InputError(
            f"{path} declares entities, which are not expanded.",
            "Replace each entity by its text.",
            id="xml.entity_declared",
            path=path,
        )

    def refuse_undeclared(name: str, is_parameter: bool) -> None:
        raise ValueError(f"undefined entity &{name};: line {parser.CurrentLineNumber}")

    parser.buffer_text = parser.namespace_prefixes = True
    parser.EntityDeclHandler = parser.UnparsedEntityDeclHandler = refuse_declaration
    parser.SkippedEntityHandler, parser.NotStandaloneHandler = refuse_undeclared, target.record_external_dtd
    parser.StartElementHandler, parser.EndElementHandler = target.handle_start, target.handle_end
    parser.CharacterDataHandler = target.text.append
    try:
        for chunk in _read_chunks(path, options):
            target.unfinished_bytes += len(chunk)
            parser.Parse(chunk)
            if target.unfinished_bytes > limits.MAX_ROW_BYTES:
                raise limits.build_row_size_error(path)
            yield
        parser.Parse(b"", True)
        yield
    except (expat.ExpatError, LookupError, ValueError) as error:
        raise InputError(
            f"{path} is not well-formed XML: {error}.",
            f"Correct it there, or name its encoding. {options.format_hint('encoding', 'cp1252')}",
            id="xml.invalid",
            path=path,
            line=parser.CurrentLineNumber,
        ) from None


def _read_chunks(path: Path, options: FileOptions) -> Iterator[str | bytes]:
    """Unless told otherwise, the parser decodes as the file's BOM or declaration says."""
    if options.encoding:
        yield from iter_text_chunks(path, options)
    else:
        with open_decompressed(path) as file:
            yield from iter(partial(file.read, _CHUNK_BYTES), b"")


def _refuse_entities_in_attributes(path: Path, options: FileOptions) -> None:
    """In an attribute, the parser silently drops an entity that an external DTD might declare."""
    parser = expat.ParserCreate()

    def check_markup(markup: str) -> None:
        if entity := _ENTITY.search(markup):
            raise InputError(
                f"{path}, line {parser.CurrentLineNumber}, uses the entity {entity[0]} without declaring it.",
                "Replace it by its text.",
                id="xml.entity_undeclared",
                path=path,
                line=parser.CurrentLineNumber,
            )

    parser.DefaultHandler = check_markup  # it gets what no other handler takes: the tags as written
    parser.CharacterDataHandler = parser.CommentHandler = lambda text: None
    parser.ProcessingInstructionHandler = lambda target, text: None
    for chunk in _read_chunks(path, options):
        parser.Parse(chunk)
    parser.Parse(b"", True)


class _Outline:
    """Counts the elements of each path, to find which are the records."""

    def __init__(self, path: Path, resolver: NameResolver) -> None:
        self.path, self.unfinished_bytes, self.has_external_dtd = path, 0, False
        self.nodes: list[ElementNode] = []
        self.text: Content = []  # the parser appends to it
        self.node, self._resolver = ElementNode(()), resolver

    def record_external_dtd(self) -> bool:
        self.has_external_dtd = True
        return True  # continue parsing

    def handle_start(self, tag: str, attributes: dict[str, str]) -> None:
        self._consume_text()
        self.enter_node(tag)
        if attributes:
            self.read_attributes(attributes)

    def handle_end(self, tag: str) -> None:
        self._consume_text()
        self.node, self.unfinished_bytes = self.node.parent or self.node, 0

    def _consume_text(self) -> None:
        if self.text:
            self.node.has_text = self.node.has_text or bool(_join_content(self.text).strip())
            self.text.clear()

    def enter_node(self, tag: str) -> None:
        parent = self.node
        self.node = node = parent.by_tag.get(tag) or self._add_tag(parent, tag)
        if node.last_parent == parent.count:
            node.repeat_count += 1
        node.last_parent = parent.count
        node.count += 1

    def _add_tag(self, parent: ElementNode, text: str) -> ElementNode:
        tag = parse_tag(text)
        if (name := self._resolver.resolve_name(parent, tag, is_attribute=False)) not in parent.children:
            if len(parent.names) >= limits.MAX_NESTING:
                raise limits.build_nesting_error(self.path)
            limits.check_column_count(len(self.nodes) - limits.MAX_NESTING, self.path)
            parent.children[name] = ElementNode((*parent.names, name), parent, tag.namespace)
            self.nodes.append(parent.children[name])
        if len(parent.by_tag) < limits.MAX_COLUMNS:
            parent.by_tag[text] = parent.children[name]
        return parent.children[name]

    def read_attributes(self, attributes: dict[str, str]) -> dict[str, Any]:
        names, fields = self.node.attribute_names, {}
        for tag, value in attributes.items():
            if name := names[tag] if tag in names else self._add_attribute(tag, value):
                fields[name] = value or None
        return fields

    def _add_attribute(self, text: str, value: str) -> str:
        node, tag = self.node, parse_tag(text)
        limits.check_column_count(len(node.attribute_names), self.path)
        if tag.namespace == SCHEMA_INSTANCE:  # the others are instructions for a validator
            name = _XSI_TYPE if tag.name == "type" else ""
        else:
            name, node.has_attributes = self._resolver.resolve_name(node, tag, is_attribute=True), True
            node.has_amounts |= bool(_NUMBER.fullmatch(value)) and not is_key_name(name)
        node.attribute_names[text] = name
        return name


class _RecordCollector(_Outline):
    def __init__(self, path: Path, resolver: NameResolver, layout: RecordLayout) -> None:
        super().__init__(path, resolver)
        self._record, self._lists, self._mixed, self._inherited = layout
        self.complete_records: list[tuple[int, dict[str, Any]]] = []
        self._open_elements: list[tuple[dict[str, Any], int]] = []  # their fields and their index in `text`
        self._has_nested = False
        self._record_count = 0
        self._record_counts_at_start: dict[ElementPath, int] = {}  # of the open elements outside the records
        self._inherited_values: dict[str, str | None] = {field.column: None for field in self._inherited}

    def iter_records(self, options: FileOptions) -> Iterator[Record]:
        for _ in _parse_chunks(self.path, self, options):
            for number, fields in self.complete_records:
                yield number, _flatten_fields(fields, {}) if self._has_nested else fields
            self.complete_records.clear()

    @override
    def handle_start(self, tag: str, attributes: dict[str, str]) -> None:
        if not self._open_elements:
            self._consume_text()
        self.enter_node(tag)
        fields = self.read_attributes(attributes) if attributes else {}
        if self._open_elements or self.node.names == self._record:
            self._open_elements.append((fields, len(self.text)))
            return
        self._record_counts_at_start[self.node.names] = self._record_count
        for field in self._inherited:
            if field.ancestor == self.node.names:
                self._inherited_values[field.column] = fields.get(field.name) if field.is_attribute else None

    @override
    def handle_end(self, tag: str) -> None:
        if not self._open_elements:
            self._finish_outer_element()
            _Outline.handle_end(self, tag)
            return
        node, (fields, start) = self.node, self._open_elements.pop()
        self.node, name = node.parent or node, node.names[-1]
        content: Any = self.text[start:]
        self.text[start:] = [content]
        direct_text = "".join([part for part in content if type(part) is str] if node.children else content)
        if not node.has_text and direct_text.strip():
            node.has_text = True
        if fields:
            if _XSI_TYPE in fields and _is_value_type(fields, is_record=not self._open_elements):
                del fields[_XSI_TYPE]
            text = _get_mixed_text(content, direct_text) if node.names in self._mixed else direct_text
            if fields and text.strip():
                _add_field(fields, "" if self._open_elements else name, text)
        if not self._open_elements:
            self._finish_record(node, fields or ({name: direct_text} if direct_text.strip() else {}))
            return
        siblings = self._open_elements[-1][0]
        if fields:
            self._has_nested = True
        if self._lists and node.names in self._lists:
            siblings.setdefault(name, [])
        _add_field(siblings, name, fields or direct_text or None)

    def _finish_record(self, node: ElementNode, fields: dict[str, Any]) -> None:
        fields |= self._inherited_values
        self.complete_records.append((node.count, fields))
        self._record_count, self.unfinished_bytes = node.count, 0
        self.text.clear()

    def _finish_outer_element(self) -> None:
        node = self.node
        if self._record_counts_at_start.get(node.names[:-1], self._record_count) < self._record_count:
            node.follows_record = True  # the records before it are already complete
        for field in self._inherited:
            if not field.is_attribute and (*field.ancestor, field.name) == node.names:
                self._inherited_values[field.column] = _join_content(self.text) or None


def _is_value_type(fields: dict[str, Any], is_record: bool) -> bool:
    """Whether the element's xsi:type only gives the type of a plain value."""
    return (len(fields) == 1 and not is_record) or bool(_BUILTIN_TYPE.match(fields[_XSI_TYPE] or ""))


def _get_mixed_text(content: Content, direct_text: str) -> str:
    """Return the element's text with that of its descendants in place, as XPath's string() does."""
    if not direct_text.strip() and ("\n" in direct_text or (len(content) > 1 and not direct_text)):
        return ""  # in this record, the children are fields rather than markup
    # In <price>5<tax>1</tax></price> the child annotates a value, and 51 would be wrong.
    return direct_text if _NUMBER.fullmatch(direct_text) else _join_content(content)


def _join_content(content: Content) -> str:
    return "".join([part if isinstance(part, str) else _join_content(part) for part in content])


def _add_field(fields: dict[str, Any], name: str, value: Any) -> None:
    if name not in fields:
        fields[name] = value
    elif isinstance(fields[name], list):
        fields[name].append(value)
    else:
        fields[name] = [fields[name], value]


def _flatten_fields(fields: dict[str, Any], result: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Add the nested fields to `result` under dotted names, and return it."""
    for name, value in fields.items():
        dotted = ".".join(filter(None, (prefix, name)))
        if isinstance(value, dict):
            _flatten_fields(value, result, dotted)
        else:
            _add_field(result, dotted, value)
    return result
