"""Transforms that decide where rows go."""

from subjob.convert.code import Code, call, indent, literal
from subjob.convert.fields import Field, Fields, Type
from subjob.convert.hop.conditions import checked_regex, condition, null_test
from subjob.convert.hop.project import LOG_LEVELS
from subjob.convert.hop.transform import (
    ERROR_PORT,
    TRANSFORMS,
    TYPES,
    Transform,
    added,
    converted,
    output_mask,
    parsed,
    value,
)
from subjob.convert.options import Options, UnsupportedError
from subjob.convert.planner import ROW, EachRow, Stream, send

_RULE_TEXTS = {
    "code": "error_code",
    "description": "error_description",
    "starts": "start_string",
    "ends": "end_string",
    "never_starts": "start_string_not_allowed",
    "never_ends": "end_string_not_allowed",
    "pattern": "regular_expression",
    "never_pattern": "regular_expression_not_allowed",
}


@TRANSFORMS("Dummy")
def dummy(t: Transform) -> EachRow:
    """Dummy"""
    return t.each_row([])


@TRANSFORMS("FilterRows")
def filter_rows(t: Transform) -> EachRow:
    """Filter rows"""
    test = f"if {condition(t, t.options.child('compare/condition'), t.fields)}:"
    if_true, if_false = t.options.text("send_true_to"), t.options.text("send_false_to")
    if not (if_true or if_false):
        return EachRow([test, *indent([send()])], t.fields)
    return EachRow([test, *indent([t.send_to(if_true)]), "else:", *indent([t.send_to(if_false)])], t.fields)


@TRANSFORMS("SwitchCase")
def switch_case(t: Transform) -> EachRow:
    """Switch / case"""
    options, source = t.options, t.field(t.options.text("fieldname"))
    kind, contains = options.choice("case_value_type", TYPES), options.flag("use_contains")
    model = _value_format(options, kind, "case_value_format", "case_value_decimal", "case_value_group")
    code, targets = converted(value(source), source, model.type), dict[object, list[str]]()
    for each in options.each("cases/case"):
        targets.setdefault(parsed(each.text("value"), model), []).append(each.text("target_transform"))
    default = options.text("default_target_transform")
    names = [*(name for found in targets.values() for name in dict.fromkeys(found)), default]
    if any(len(set(found)) > 1 for found in targets.values()):
        raise UnsupportedError("a value that goes to several transforms")
    tests: dict[str, list[str]] = {}
    for key, (name, *_) in targets.items():
        test = (
            f"{literal(key)} in ({code} or '')"
            if contains
            else f"{code} {'is' if isinstance(key, bool) else '=='} {literal(key)}"
        )
        tests.setdefault(name, []).append(null_test(source) if key is None else test)
    if contains and len(set(names)) < len(names):
        raise UnsupportedError('several "contains" cases with one target')
    tests.pop(default, None)
    lines: list[str] = []
    for name, found in tests.items():
        lines += [f"{'elif' if lines else 'if'} {' or '.join(found)}:", *indent([t.send_to(name)])]
    return EachRow(
        [*lines, "else:", *indent([t.send_to(default)])] if lines else [t.send_to(default)], t.fields
    )


@TRANSFORMS("Abort")
def abort(t: Transform) -> EachRow:
    """Abort. Without "log as an error", the step ends early, and the run gets code 2"""
    t.options.ignore("always_log_rows")
    choices = {
        "ABORT_WITH_ERROR": True,
        "ABORT": False,
        "SAFE_STOP": False,
        "": t.options.flag("abort_with_error", default=True),
    }
    message = t.text("message", default=f"{t.name} stopped the pipeline.")
    lines = [f"abort({message})"]
    if not t.options.choice("abort_option", choices):
        t.job.differences.append("An Abort that is not logged as an error ends its step early, with code 2.")
        lines = [f"warn({message}, code=2)", "return"]
    if (threshold := t.number("row_threshold")) == "0":
        return EachRow(lines, t.fields)
    seen = t.variable("count")
    return t.each_row([f"{seen} += 1", f"if {seen} > {threshold}:", *indent(lines)], before=[f"{seen} = 0"])


@TRANSFORMS("WriteToLog")
def write_to_log(t: Transform) -> EachRow:
    """Write to log, in one line for each row"""
    t.options.ignore("displayHeader", "limitRowsNumber")
    level = t.options.choice(
        "loglevel", LOG_LEVELS | {f"log_level_{name}": x for name, x in LOG_LEVELS.items()}, "basic"
    )
    shown = {each.name: value(each) for each in t.fields_in("fields/field")} or ROW
    message = [t.text("logmessage")] if t.options.text("logmessage") else []
    line = call(f"get_run_logger().{level}", "%s %s" if message else "%s", *message, shown)
    if not t.options.flag("limitRows"):
        return t.each_row([line])
    logged = t.variable("count")
    lines = [
        f"{logged} += 1",
        f"if {logged} <= {max(1, t.options.integer('limitRowsNumber'))}:",
        *indent([line]),
    ]
    return t.each_row(lines, before=[f"{logged} = 0"])


@TRANSFORMS("CloneRow")
def clone_row(t: Transform) -> EachRow:
    """Clone row"""
    fields, number, clone, values = t.fields, t.local("number"), t.local("new row"), {}
    t.options.ignore("cloneflagfield", "clonenumfield", "nrclonefield", "nrclones")
    if t.options.flag("addcloneflag"):
        fields, field = added(fields, Field(t.options.text("cloneflagfield"), "boolean"))
        values[field.name] = Code(f"{number} > 0")
    if t.options.flag("addclonenum"):
        fields, field = added(fields, Field(t.options.text("clonenumfield"), "integer"))
        values[field.name] = number
    if t.options.flag("nrcloneinfield"):
        source = t.field(t.options.text("nrclonefield"))
        count = f"max({converted(value(source), source, 'integer')}, 0)"
    else:
        count = t.number("nrclones")
    copy = f"{ROW} | {literal(values)}" if values else f"copy({ROW})"
    lines = [
        f"for {number if values else '_'} in range(1 + {count}):",
        *indent([f"{clone} = {copy}", send(row=clone)]),
    ]
    return EachRow(lines, fields)


@TRANSFORMS("Append")
def append(t: Transform) -> Stream:
    """Append streams"""
    head, tail = (t.link_from(t.options.text(name)) for name in ("head_name", "tail_name"))
    return Stream(call("rows.concat", t.rows(head), t.rows(tail)), head.fields)


@TRANSFORMS("DetectEmptyStream")
def detect_empty_stream(t: Transform) -> Stream:
    """Detect empty stream"""
    fields = t.fields
    return Stream(call("hop.if_empty", t.rows(), fields.names), fields)


@TRANSFORMS("UniqueRowsByHashSet")
def unique_by_hash(t: Transform) -> EachRow:
    """Unique rows (HashSet)"""
    t.options.ignore("store_values", "error_description")
    key, seen = [value(each) for each in t.fields_in("fields/field")], t.variable("seen")
    code = key[0] if len(key) == 1 else literal(tuple(key)) if key else f"tuple(dict({ROW}).values())"
    lines, fields = [f"if {code} not in {seen}:", *indent([f"{seen}.add({code})", send()])], {"": t.fields}
    if t.options.flag("reject_duplicate_row"):
        names = ",".join(each.name for each in t.fields_in("fields/field"))
        details = {"count": 1, "description": t.text("error_description"), "column": names, "code": "UNRH001"}
        fields[ERROR_PORT], rejecting = _error_row(t, details)
        lines += ["else:", *indent(rejecting)]
    return EachRow(lines, fields, before=[f"{seen} = set()"])


def _error_row(t: Transform, details: dict[str, object]) -> tuple[Fields, list[str]]:
    fields, values, row = t.fields, {}, t.local("rejected")
    for part, name in t.error_fields.items():
        fields, field = added(fields, Field(name, "integer" if part == "count" else "text"))
        values[field.name] = details[part]
    return fields, [f"{row} = {ROW} | {literal(values)}", send(ERROR_PORT, row)]


@TRANSFORMS("Validator")
def validator(t: Transform) -> EachRow:
    """Data validator, with its error hop"""
    checks, allowed = t.options.each("validator_field"), dict[str, Code]()
    for each in checks:
        if each.flag("is_sourcing_values") and (name := each.text("sourcing_transform")) not in allowed:
            allowed[name] = t.rows(t.link_from(name))
    rules, failures, failure = t.variable("rules"), t.local("failures"), t.local("failure")
    before = [f"{rules} = {literal([_rule(t, each, allowed) for each in checks])}"]
    separator = t.options.text("concat_separator")
    options = {
        "find_all": t.options.flag("validate_all") or None,
        "joined_by": separator if t.options.flag("concat_errors") else None,
    }
    lines = [f"{failures} = {call('hop.validate', ROW, rules, **options)}"]
    if not any(link.port == ERROR_PORT for link in t.outputs):
        return t.each_row([*lines, f"if {failures}:", f"    abort({failures}[0].description)"], before=before)
    fields, rejecting = _error_row(t, {part: Code(f"{failure}.{part}") for part in t.error_fields})
    lines += [f"for {failure} in {failures}:", *indent(rejecting), f"if not {failures}:", *indent([send()])]
    return EachRow(lines, {"": t.fields, ERROR_PORT: fields}, before)


def _value_format(options: Options, kind: Type, mask: str, decimal: str, group: str) -> Field:
    """How the values that are typed into a transform are read. The last three arguments name its options."""
    return Field(
        "",
        "text" if kind == "unknown" else kind,
        mask=options.text(mask),
        decimal=options.text(decimal, default="."),
        group=options.text(group, default=","),
    )


def _rule(t: Transform, options: Options, allowed: dict[str, Code]) -> Code:
    options.ignore("validation_name", "sourcing_transform", "sourcing_field")
    source, kind = t.field(options.text("name")), options.choice("data_type", TYPES)
    model = _value_format(options, kind, "conversion_mask", "decimal_symbol", "grouping_symbol")
    values: object = [
        parsed(each.element.text or "", model) for each in options.each("allowed_value/value")
    ] or None
    options.ignore("allowed_value")
    if options.flag("is_sourcing_values"):
        column = t.field(
            options.text("sourcing_field"), t.link_from(options.text("sourcing_transform")).fields
        )
        values = Code(
            f"{{{value(column, 'each')} for each in {allowed[options.text('sourcing_transform')]}}}"
        )
    if "description" in t.error_fields and not options.text("error_description"):
        t.job.differences.append(
            "A Data validator's rule with no description has its own text, without the value."
        )
    checks_type = options.flag("data_type_verified") and kind != "unknown"
    if checks_type and source.type == "unknown":
        raise UnsupportedError("a check of a type that is not known before the run")
    for name in ("regular_expression", "regular_expression_not_allowed"):
        checked_regex(options.text(name))
    return call(
        "hop.Rule",
        source.name,
        **{name: t.document.text(options.text(x)) for name, x in _RULE_TEXTS.items() if options.text(x)},
        mask=output_mask(source) or None,
        required=not options.flag("null_allowed") or None,
        only_null=options.flag("only_null_allowed") or None,
        only_digits=options.flag("only_numeric_allowed") or None,
        wrong_type=(checks_type and kind != source.type) or None,
        **{name: options.integer(name) for name in ("min_length", "max_length") if options.text(name)},
        minimum=parsed(options.text("min_value"), model),
        maximum=parsed(options.text("max_value"), model),
        allowed=values,
    )
