"""The signatures of steps and jobs, whose annotations may name types that exist only for type checkers."""

import inspect
from annotationlib import Format
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, get_type_hints


def resolve_signature(function: Callable[..., Any]) -> inspect.Signature:
    """Return the signature with evaluated annotations. One with an undefined name becomes `Any`."""
    signature = inspect.signature(function, annotation_format=Format.FORWARDREF)
    namespace = getattr(inspect.unwrap(function), "__globals__", {})

    def resolve(annotation: Any) -> Any:
        if annotation is signature.empty or annotation is None:
            return annotation
        holder = SimpleNamespace(__annotations__={"value": annotation})
        try:
            resolved = get_type_hints(holder, namespace, include_extras=True)["value"]
        except NameError:
            return Any
        return None if resolved is type(None) else resolved

    parameters = [
        parameter.replace(annotation=resolve(parameter.annotation))
        for parameter in signature.parameters.values()
    ]
    return signature.replace(parameters=parameters, return_annotation=resolve(signature.return_annotation))


def set_signature(wrapper: Callable[..., Any], signature: inspect.Signature) -> None:
    """Store a resolved signature on `wrapper`, so that Prefect and `inspect` evaluate no annotation."""
    annotations = {name: parameter.annotation for name, parameter in signature.parameters.items()}
    annotations["return"] = signature.return_annotation
    vars(wrapper)["__signature__"] = signature
    wrapper.__annotations__ = {
        name: kind for name, kind in annotations.items() if kind is not signature.empty
    }
