"""Components that read a file."""

import codecs
import re
from typing import Any

from subjob.compat.talend.inputs import ENCODING, XPATH
from subjob.convert.code import Code, call
from subjob.convert.options import UnsupportedError
from subjob.convert.talend.design import TRIGGERS, Column, Node
from subjob.convert.talend.documents import document_of
from subjob.convert.talend.steps import Step, component

_LOOP_PATH = re.compile(r"(?://?(?:\*|[\w-][\w.-]*))+")


def encoding(step: Step, node: Node) -> Code | None:
    code = step.option(node, "ENCODING", default=ENCODING)
    try:
        if code and code.startswith("'"):
            codecs.lookup(code.strip("'"))
    except LookupError:
        raise UnsupportedError(f"the encoding {code}") from None
    return code


def csv_options(step: Step, node: Node) -> dict[str, Code | None]:
    """The quote, and the escape character if that is another one."""
    given = (node.options.text(name).strip() for name in ("TEXT_ENCLOSURE", "ESCAPE_CHAR"))
    texts = [r'"\""' if java in ('"""', "") else java for java in given]  # Talend allows three quotes
    if not node.options.flag("CSV_OPTION"):
        return {}
    quote, escape = (step.value(node, java, "String") for java in texts)
    if any(each.constant is not None and len(each.constant) != 1 for each in (quote, escape)):
        raise UnsupportedError("a quote or an escape that is not one character")
    return {"quote": Code(quote.code), "escape": None if escape.code == quote.code else Code(escape.code)}


def trimmed(node: Node, all_option: str, table: str) -> bool | list[str] | None:
    chosen = [row.text("SCHEMA_COLUMN") for row in node.options.each(table) if row.flag("TRIM")]
    node.options.ignore(table)
    return node.options.flag(all_option) or chosen or None


def field_options(step: Step, node: Node) -> dict[str, Any]:
    """The arguments of `ReplyFields`."""
    options = node.options
    marks = [options.text("THOUSANDS_SEPARATOR"), options.text("DECIMAL_SEPARATOR")]
    has_marks = options.flag("ADVANCED_SEPARATOR")
    return {
        "trim": options.flag("TRIM") or trimmed(node, "TRIMALL", "TRIMSELECT"),
        "check_fields": options.flag("CHECK_FIELDS_NUM") or None,
        "check_dates": options.flag("CHECK_DATE") or None,
        "separators": tuple(Code(step.value(node, each).code) for each in marks) if has_marks else None,
    }


def _part(step: Step, node: Node) -> dict[str, Any]:
    """Which rows of the file are read."""
    node.options.ignore("NB_RANDOM", "TEMP_DIR", "DESTINATION", "DECODE_COLS")
    return {
        "header": step.option(node, "HEADER", "int", 0),
        "footer": step.option(node, "FOOTER", "int", 0),
        "limit": step.option(node, "LIMIT", "int", -1),
    }


@component("tFileInputDelimited", "tFileInputFullRow")
def read_delimited(step: Step, node: Node) -> None:
    """With or without CSV options. Not: zip files, streams, random rows."""
    options = node.options
    if quote := csv_options(step, node):
        options.expect("CSVROWSEPARATOR", r'"\n"', r'"\r\n"', r'"\r"')
    separator = (
        step.option(node, "FIELDSEPARATOR", default=";") if node.kind != "tFileInputFullRow" else Code("None")
    )
    step.send_records(
        node,
        "talend.read_delimited",
        step.path(node, "FILENAME"),
        step.schema(node, defaults=True),
        separator=separator,
        row_separator=None if quote else step.option(node, "ROWSEPARATOR", default="\n"),
        **quote,
        **_part(step, node),
        skip_empty=None if options.flag("REMOVE_EMPTY_ROW") else False,
        encoding=encoding(step, node),
        **field_options(step, node),
        not_null=frozenset(each.name for each in node.columns if each.type == "String" and not quote),
    )
    options.ignore("CSVROWSEPARATOR", "ROWSEPARATOR")


@component("tFileInputExcel")
def read_excel(step: Step, node: Node) -> None:
    """.xlsx and .xls, by sheet name or number. A cell gives its value, whatever format shows it."""
    options = node.options
    chosen = [] if options.flag("ALL_SHEETS") else options.each("SHEETLIST")
    if any(row.flag("USE_REGEX") for row in chosen):
        raise UnsupportedError("sheets that are chosen by a regex")
    if not options.flag("VERSION_2007"):
        step.job.differences.append(
            "A number in an .xls file is read as its value, not as its format shows it."
        )
    options.ignore("SHEETLIST", "DATESELECT", "ENCODING", "GENERATION_MODE", "READ_REAL_VALUE", "PASSWORD")
    options.ignore("SUPPRESS_WARN", "NOVALIDATE_ON_CELL", "CONFIGURE_INFLATION_RATIO", "INFLATION_RATIO")
    options.ignore("INCLUDE_PHONETICRUNS")
    step.send_records(
        node,
        "talend.read_excel",
        step.path(node, "FILENAME"),
        step.schema(node, defaults=True),
        sheets=[Code(step.value(node, row.text("SHEETNAME")).code) for row in chosen] or None,
        **_part(step, node),
        each_sheet=options.flag("AFFECT_EACH_SHEET") or None,
        first_column=step.option(node, "FIRST_COLUMN", "int", 1),
        last_column=step.option(node, "LAST_COLUMN", "int"),
        **field_options(step, node),
    )


@component("tFileInputXML")
def read_xml(step: Step, node: Node) -> None:
    """Plain paths such as `/a/b` and `../@id`. Not: XPath functions, conditions, prefixes, most Get Nodes."""
    options = node.options
    loop = step.constant(node, options.text("LOOP_QUERY"), "XPath") or ""
    queries = {
        row.text("SCHEMA_COLUMN"): step.constant(node, row.text("QUERY"), "XPath") or ""
        for row in options.each("MAPPING")
    }
    options.ignore("TMP_FILENAME", "FIELD_SEPARATOR", "GENERATION_MODE", "ENCODING", "IGNORE_DTD")
    if any(each.type == "Document" for each in node.columns):
        _read_document(step, node, loop, list(queries.values()))
        return
    if not _LOOP_PATH.fullmatch(loop) or not all(map(XPATH.fullmatch, queries.values())):
        raise UnsupportedError("an XPath that is more than a plain path")
    step.send_records(
        node,
        "talend.read_xml",
        step.path(node, "FILENAME"),
        step.schema(node, defaults=True),
        loop,
        [queries.get(each.name, "") for each in node.columns],
        limit=step.option(node, "LIMIT", "int", -1),
        **field_options(step, node),
    )


def _read_document(step: Step, node: Node, loop: str, queries: list[str]) -> None:
    """A whole file for a tXMLMap, which gets the texts at each of its loop elements instead."""
    links = [link for link in node.outputs if link.kind not in TRIGGERS]
    is_whole = [row.flag("NODECHECK") for row in node.options.each("MAPPING")] == [True]
    if (loop, queries) != ("/", ["."]) or not is_whole or len(links) != 1 or links[0].is_side:
        raise UnsupportedError("a Document that is not a whole file for one tXMLMap")
    document = document_of(links[0])
    node.options.ignore("THOUSANDS_SEPARATOR", "DECIMAL_SEPARATOR")
    reading = call(
        "talend.read_xml",
        step.path(node, "FILENAME"),
        step.schema(node, [Column(each.column.name, "String") for each in document.values]),
        document.loop,
        [each.query for each in document.values],
        die_on_error=node.options.flag("DIE_ON_ERROR") or None,
    )
    step.frame.source.append(f"{(variable := step.names.new(f'{node.row_name}_rows'))} = {reading}")
    step.send_all(node, variable)


@component("tFileRowCount")
def count_lines(step: Step, node: Node) -> None:
    """Gives COUNT."""
    counting = call(
        "talend.count_lines",
        step.path(node, "FILENAME"),
        row_separator=step.option(node, "ROWSEPARATOR", default="\n"),
        skip_empty=node.options.flag("IGNORE_EMPTY_ROW") or None,
        encoding=encoding(step, node),
    )
    step.add(step.translation.put(f"{node.name}_COUNT", counting))
