"""One module per workflow, named like its flow."""

import pkgutil


def list_flow_names() -> list[str]:
    return sorted(module.name.replace("_", "-") for module in pkgutil.iter_modules(__path__))
