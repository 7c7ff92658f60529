"""Naming a flow's parameter in an error."""

from subjob.errors import UsageError


def build_conflict_error(parameter: str, cause: str, remedy: str = "Set one of them.") -> UsageError:
    return UsageError(cause, remedy, id="parameter.conflict", parameter=parameter)


def format_parameter_hint(key: str, example: str) -> str:
    if key.startswith("column."):
        return "To do so, give the column that name in the schema."
    return f"Set the parameter {key}, for example to `{example}`."
