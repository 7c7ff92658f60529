"""Transforms that read JSON, XML, workbooks and Parquet."""

from dataclasses import replace

from lxml import etree

from subjob.compat.hop.file_io.documents import json_steps
from subjob.convert.code import Code, call, literal
from subjob.convert.fields import Field, Fields
from subjob.convert.hop.file_options import (
    ERROR_FILES,
    columns_of,
    for_each_row,
    input_files,
    more_fields,
    name_and_number,
)
from subjob.convert.hop.project import has_variables
from subjob.convert.hop.transform import (
    TRANSFORMS,
    TYPES,
    Transform,
    added,
    declared,
    field_code,
    value,
)
from subjob.convert.options import UnsupportedError
from subjob.convert.planner import EachRow, Stream


def _documents(
    t: Transform, reader: str, field_option: str, paths: list[str], **options: object
) -> Stream | EachRow:
    """JSON and XML inputs have the same options for where their documents come from."""
    fields, codes = Fields(), []
    for each, path in zip(t.options.each("fields/field"), paths, strict=True):
        fields, field = added(fields, declared(each, t.name))
        codes.append(field_code(field, repeat=each.flag("repeat"), path=t.document.text(path)))
    schema, name, is_file = t.schema(codes), t.options.text(field_option), t.options.flag("IsAFile")
    if any(map(has_variables, paths)):
        schema = literal(codes)
    fields, more = more_fields(t, fields, *name_and_number(t))
    skip_empty, limit = t.options.flag("IsIgnoreEmptyFile") or None, t.options.integer("limit") or None
    files = input_files(t, required=not t.options.flag("doNotFailIfNoFile"), is_result="addresultfile")
    if not t.options.flag("IsInFields"):
        code = call(
            "hop.read_documents",
            files,
            Code(reader),
            schema,
            more=more,
            limit=limit,
            skip_empty=skip_empty,
            **options,
        )
        return Stream(code, fields)
    if more or limit:
        raise UnsupportedError("a limit or further fields for documents that come from a field")
    source, document = t.field(name), t.local("document")
    first = [f"{document} = {call('hop.path', value(source)) if is_file else value(source)}"]
    if removes := t.options.flag("removeSourceField"):
        first.append(f"del {value(source)}")
    result = for_each_row(t, call(reader, document, schema, **options), fields, keeps_row=True)
    joined = t.fields.without(*[source.name] * removes)
    for field in fields:
        joined, _ = added(joined, field)
    return EachRow([*first, *result.body], joined)


@TRANSFORMS("JsonInput")
def json_input(t: Transform) -> Stream | EachRow:
    """JSON input. Not: URLs, and filters, slices or functions in a path"""
    paths = [each.text("path") for each in t.options.each("fields/field")]
    try:
        for path in paths:
            json_steps("$" if has_variables(path) else path)
    except ValueError:
        raise UnsupportedError("a JSON path with a filter, a slice or a function") from None
    t.options.ignore(*["removeSourceField"] * (not t.options.flag("IsInFields")))
    missing_is_null = None if t.options.flag("defaultPathLeafToNull", default=True) else False
    required = not t.options.flag("ignoreMissingPath") or None
    return _documents(
        t, "hop.json_rows", "valueField", paths, missing_is_null=missing_is_null, required=required
    )


@TRANSFORMS("getXMLData")
def xml_input(t: Transform) -> Stream | EachRow:
    """Get data from XML. Not: URLs, namespaces, tokens, validation, and fields that are whole nodes"""
    t.options.ignore("ignorecomments", "prunePath")
    t.options.expect("encoding", "UTF-8")
    paths = []
    for each in t.options.each("fields/field"):
        each.expect("result_type", "valueof")
        path = each.text("xpath", "xPath")
        if each.text("element_type").lower().startswith("attribut") and "@" not in path.rpartition("/")[2]:
            path = "/@".join(path.rsplit("/", 1)) if "/" in path else f"@{path}"
        paths.append(path)
    try:
        for path in (*paths, t.options.text("loopxpath")):
            etree.XPath("." if has_variables(path) else path)(etree.Element("empty"))
    except etree.XPathError:
        raise UnsupportedError("an XPath that is not valid, or that has a namespace") from None
    return _documents(t, "hop.xml_rows", "XmlField", paths, loop=t.text("loopxpath"))


@TRANSFORMS("ExcelInput")
def excel_input(t: Transform) -> Stream:
    """Excel input. Not: passwords, strict types, ignoring errors, and file names from a field"""
    options, fields, codes = t.options, Fields(), []
    options.ignore("spreadsheet_type", "encoding", "accept_field", "accept_transform_name", *ERROR_FILES)
    if options.text("password").strip() not in ("", "Encrypted"):
        raise UnsupportedError("a workbook with a password")
    for each in columns_of(t):
        fields, field = added(fields, declared(each, t.name))
        codes.append(field_code(field, repeat=each.flag("repeat")))
    sheets = {
        x.text("name"): (x.integer("startrow"), x.integer("startcol")) for x in options.each("sheets/sheet")
    }
    columns = {
        "sheet_column": options.text("sheetfield") or None,
        "row_column": options.text("sheetrownumfield") or None,
    }
    fields = fields.plus(
        *(
            Field(name, "text" if key == "sheet_column" else "integer")
            for key, name in columns.items()
            if name
        )
    )
    fields, more = more_fields(
        t, fields, (options.text("filefield"), "filename"), (options.text("rownumfield"), "row_number")
    )
    empty_rows = "stop" if options.flag("stoponempty") else None
    code = call(
        "hop.read_documents",
        input_files(t, required=True, is_result="add_to_result_filenames"),
        Code("hop.sheet_rows"),
        t.schema(codes),
        **(
            {"start": sheets[""]}
            if list(sheets) == [""]
            else {"sheets": {t.document.text(x): y for x, y in sheets.items()} or None}
        ),
        header=None if options.flag("header") else False,
        empty_rows=empty_rows if options.flag("noempty") or empty_rows else "keep",
        **columns,
        more=more,
        limit=options.integer("limit") or None,
    )
    return Stream(code, fields)


@TRANSFORMS("ParquetFileInput")
def parquet_input(t: Transform) -> EachRow:
    """Parquet file input"""
    t.options.ignore("metadata_filename")
    fields, codes = Fields(complete=bool(t.options.each("fields/field"))), []
    for each in t.options.each("fields/field"):
        each.ignore("target_length", "target_precision")
        fields, field = added(
            fields,
            Field(
                each.text("target_field"), each.choice("target_type", TYPES), mask=each.text("target_format")
            ),
        )
        codes.append(field_code(field, path=each.text("source_field")))
    file = value(t.field(t.options.text("filename_field")))
    result = for_each_row(t, call("hop.parquet_rows", file, t.schema(codes)), fields, keeps_row=True)
    assert isinstance(result.fields, Fields)
    return replace(result, fields=Fields(result.fields, complete=fields.complete and t.fields.complete))
