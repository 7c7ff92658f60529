"""The limits on rejected rows, which apply alike to a load and to a step."""

from collections.abc import Collection
from dataclasses import dataclass

from subjob.errors import InputError, UsageError
from subjob.writing.rejects import RejectFile

DEFAULT_MAX_REJECT_PERCENT = 50
_SMALL_INPUT_ROW_COUNT = 5  # a share of so few rows says nothing about the input


@dataclass(frozen=True)
class RejectLimit:
    """Both limits apply, so a high `max_rejects` doesn't let a mostly rejected input through."""

    max_rejects: int | None = None
    max_reject_percent: int = DEFAULT_MAX_REJECT_PERCENT

    def __post_init__(self) -> None:
        if (self.max_rejects or 0) < 0:
            raise UsageError(
                f"max_rejects must be >= 0, got {self.max_rejects}.",
                id="parameter.invalid",
                parameter="max_rejects",
            )
        if not 0 <= self.max_reject_percent <= 100:
            raise UsageError(
                f"max_reject_percent must be from 0 to 100, got {self.max_reject_percent}.",
                id="parameter.invalid",
                parameter="max_reject_percent",
            )

    def is_count_exceeded(self, reject_count: int) -> bool:
        return self.max_rejects is not None and reject_count > self.max_rejects

    def is_percent_exceeded(self, reject_count: int, row_count: int) -> bool:
        """`row_count` includes the rejected rows."""
        row_count = max(row_count, reject_count)
        return row_count > _SMALL_INPUT_ROW_COUNT and reject_count * 100 > row_count * self.max_reject_percent

    def build_count_error(self, reject_files: Collection[RejectFile], extra_remedy: str = "") -> InputError:
        total = sum(rejects.count for rejects in reject_files)
        return _build_error(
            f"Nothing was loaded: {total:,} row(s) were rejected, and max_rejects is {self.max_rejects:,}.",
            f"Fix them, or set max_rejects to {total} to load the others. {extra_remedy}",
            reject_files,
            "rejects.count_exceeded",
            total,
        )

    def build_percent_error(
        self,
        reject_count: int,
        row_count: int,
        scope_text: str,
        reject_files: Collection[RejectFile],
        extra_remedy: str = "",
    ) -> InputError:
        """`scope_text` says which rows were counted, as in "of orders.csv"."""
        return _build_error(
            f"{reject_count:,} of {max(row_count, reject_count):,} rows {scope_text} were rejected, "
            f"and max_reject_percent is {self.max_reject_percent}.",
            f"Fix them. If so many rejects are expected, raise max_reject_percent. {extra_remedy}",
            reject_files,
            "rejects.percent_exceeded",
            reject_count,
        )


def _build_error(
    cause: str, remedy: str, reject_files: Collection[RejectFile], error_id: str, reject_count: int
) -> InputError:
    reject_files = [rejects for rejects in reject_files if rejects.count]
    if reject_files:
        cause += f" The first is {reject_files[0].first_reject_text}."
    if paths := ", ".join(str(rejects.path) for rejects in reject_files if rejects.path):
        remedy = f"They are in {paths}. {remedy}"
    return InputError(cause, remedy.rstrip(), id=error_id, count=reject_count)
