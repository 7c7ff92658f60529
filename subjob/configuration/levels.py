"""Log levels, by Log4j's names and Hop's."""

import logging

from subjob.errors import suggest_name

ROWLEVEL = 5  # the only level that shows personal data
_TRACE = 8
_OFF = logging.CRITICAL + 1

LEVELS = {
    "OFF": _OFF,
    "NOTHING": _OFF,
    "FATAL": logging.CRITICAL,
    "ERROR": logging.ERROR,
    "WARN": logging.WARNING,
    "WARNING": logging.WARNING,
    "MINIMAL": logging.WARNING,
    "INFO": logging.INFO,
    "BASIC": logging.INFO,
    "DETAILED": 15,
    "DEBUG": logging.DEBUG,
    "TRACE": _TRACE,
    "ALL": _TRACE,
    "ROWLEVEL": ROWLEVEL,
}


def validate_log_level(name: str) -> str:
    if name.upper() not in LEVELS:
        raise ValueError(f"{name} is not a log level. {suggest_name(name, LEVELS)}")
    return name.upper()


def get_default_log_level(context_name: str) -> str:
    words = set(context_name.split("-"))
    if words & {"prod", "production"}:
        return "ERROR"
    return "WARN" if words & {"acceptance", "preprod", "recette", "staging", "uat"} else "INFO"
