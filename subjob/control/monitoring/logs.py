"""Log levels, the log file, and the filter that masks secrets in every line."""

import logging
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import override
from uuid import UUID

from prefect.logging import get_logger
from prefect.logging.handlers import APILogHandler

from subjob.configuration.levels import LEVELS, ROWLEVEL
from subjob.configuration.masking import mask
from subjob.errors import UsageError
from subjob.prefect_internals import LINK_LINE, RUN_LOGGERS, STATE_LINES
from subjob.server.selection import is_temporary_server

_job_run_ids: set[str] = set()  # flow run ids; other flows in this process keep Prefect's own lines
_levels: list[int] = []  # those that `set_log_level` has set, with the current one last

logging.addLevelName(ROWLEVEL, "ROWLEVEL")


class _MaskingFilter(logging.Filter):
    def __init__(self, handler: logging.Handler) -> None:
        super().__init__()
        self._is_api_handler = isinstance(handler, APILogHandler)

    @override
    def filter(self, record: logging.LogRecord) -> bool:
        is_hidden = record.levelno <= ROWLEVEL if self._is_api_handler else _is_ui_only(record)
        if is_hidden:
            return False
        text = record.getMessage()
        # A step logs its own failure, once, and with a traceback only if the error is unexpected.
        if text.startswith(STATE_LINES) and getattr(record, "flow_run_id", None) in _job_run_ids:
            return False
        if text.startswith(LINK_LINE) and is_temporary_server():
            return False
        if record.exc_info and record.exc_info[1]:
            text += "\n" + "".join(traceback.format_exception(record.exc_info[1])).rstrip()
        record.msg, record.args, record.exc_info, record.exc_text = mask(text), None, None, None
        return True


def _is_ui_only(record: logging.LogRecord) -> bool:
    names = (get_logger(name).name for name in RUN_LOGGERS)
    return any(record.levelno < level for level in _levels[-1:]) and record.name.startswith(tuple(names))


def filter_job_logs(job_run_id: UUID) -> None:
    _job_run_ids.add(str(job_run_id))
    filter_all_handlers()


def filter_all_handlers() -> None:
    for logger in (logging.getLogger(), *map(get_logger, RUN_LOGGERS)):
        for handler in logger.handlers:
            if not any(isinstance(log_filter, _MaskingFilter) for log_filter in handler.filters):
                handler.addFilter(_MaskingFilter(handler))


@contextmanager
def set_log_level(name: str) -> Iterator[None]:
    """Set only the run's own loggers, because those of the HTTP and database clients show data at DEBUG.

    The UI has its own filter, so it gets the INFO lines even where the terminal and the log file don't.
    """
    level = LEVELS[name]
    filter_all_handlers()
    _levels.append(level)
    levels = {logger: logger.level for logger in map(get_logger, RUN_LOGGERS)}
    for logger in levels:
        logger.setLevel(level if level == LEVELS["OFF"] else min(level, logging.INFO))
    try:
        yield
    finally:
        _levels.pop()
        for logger, previous_level in levels.items():
            logger.setLevel(previous_level)


def log_to_file(path: Path) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        handler = logging.FileHandler(path, encoding="utf-8")
    except OSError as error:
        raise UsageError(
            f"The log file {path} can't be written: {error.strerror}.",
            "Give another --logfile.",
            id="file.unwritable",
            path=path,
            parameter="logfile",
        ) from None
    handler.name = "logfile"
    handler.setFormatter(logging.Formatter("%(asctime)s | %(levelname)-7s | %(message)s"))
    logging.getLogger().addHandler(handler)
    filter_all_handlers()
