"""How many rows of each source a step has read and rejected, for the limit on the share of rejects."""

import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from operator import itemgetter
from typing import NamedTuple, Self
from uuid import uuid4

from subjob.rows.row import Row
from subjob.sources.sparse import SparseSchema

_merge_lock = threading.Lock()  # mapped steps end in several threads


class SourceName(str):
    """A row's `__source_name__`. It identifies the source, since two queries can have one name."""

    source_id: int
    root_id = 0  # for a group's row: the source of the rows that were grouped
    sparse_schema: SparseSchema | None  # of records that were read with no schema

    def __new__(cls, name: str, source_id: int = 0, sparse_schema: SparseSchema | None = None) -> Self:
        source_name = super().__new__(cls, name)
        source_name.source_id = source_id or uuid4().int
        source_name.sparse_schema = sparse_schema
        return source_name


def get_source_id(source_name: str) -> int:
    """Return 0 for a row that no counted source made."""
    return source_name.source_id if isinstance(source_name, SourceName) else 0


def get_sparse_schema(row: Row) -> SparseSchema | None:
    return row.__source_name__.sparse_schema if isinstance(row.__source_name__, SourceName) else None


def get_root_id(source_name: str) -> int:
    return (source_name.root_id or source_name.source_id) if isinstance(source_name, SourceName) else 0


def replace_source_names(rows: Iterable[Row], build_name: Callable[[Row], SourceName]) -> Iterator[Row]:
    """`build_name` is called for the first row of each source. The rows keep their root source."""
    new_names: dict[tuple[str, int, int], SourceName] = {}
    for row in rows:
        name = row.__source_name__
        if (key := (name, get_source_id(name), root_id := get_root_id(name))) not in new_names:
            new_names[key] = build_name(row)
            new_names[key].root_id = root_id
        row.__source_name__ = new_names[key]
        yield row


class RejectShare(NamedTuple):
    reject_count: int
    row_count: int
    scope_text: str  # such as "of orders.csv"


class RejectSummary(NamedTuple):
    """The counts of an ended step. Its record stores them, so that they still count if it is skipped."""

    stages: list[RejectShare]
    shared_sources: list[RejectShare]  # those that the step rejected rows of, and another step had read


class OutputSpan(NamedTuple):
    """A closed output, with the step's `explicit_count` when it was opened and when it was closed."""

    name: str
    start: int
    end: int
    is_empty: bool


@dataclass
class _SourceRejects:
    unreadable_count: int = 0
    reject_count: int = 0  # of the rows that were read; one source row may be rejected several times
    row_keys: set[int] = field(default_factory=set)  # the distinct source rows among them

    @property
    def distinct_count(self) -> int:
        return self.unreadable_count + len(self.row_keys)


class RejectCounts:
    """The counts of one step or job, by source and by stage.

    A stage is a part of the work that may get only some of a source's rows: an output, the calls to a
    service, or all the calls of one step. It is identified by its `scope_text`.
    """

    def __init__(self, parent: RejectCounts | None = None) -> None:
        self.parent = parent  # the caller's counts: a step may get rows that the caller or another step read
        self.child_counts: RejectCounts | None = None  # merged from the steps that have ended
        self.unattributed_count = 0  # rejects whose source is unknown
        self.explicit_count = 0  # the calls of `rows.reject`, which may come after a filter
        self.output_spans: list[OutputSpan] = []
        self._input_count = 0  # over all sources, without lookups and groups
        self._sizes: dict[int, tuple[str, int]] = {}  # each source's name and row count
        self._non_input_ids: set[int] = set()
        self._rejects: dict[int, _SourceRejects] = {}
        self._stages: dict[str, RejectShare] = {}
        self._skipped_sources: dict[str, RejectShare] = {}  # the `shared_sources` of skipped steps

    def add_rows(self, source: SourceName, row_count: int, is_input: bool, unreadable_count: int = 0) -> None:
        """`row_count` includes the unreadable rows."""
        source_id = source.source_id
        self._sizes[source_id] = source, self._sizes.get(source_id, ("", 0))[1] + row_count
        if is_input:
            self._input_count += row_count
        else:
            self._non_input_ids.add(source_id)
        if unreadable_count:
            self._rejects.setdefault(source_id, _SourceRejects()).unreadable_count += unreadable_count

    def add_reject(self, source_name: str, row_number: int) -> None:
        if source_id := get_source_id(source_name):
            rejects = self._rejects.setdefault(source_id, _SourceRejects())
            rejects.reject_count += 1
            rejects.row_keys.add(hash((source_name, row_number)))
        else:
            self.unattributed_count += 1

    def add_stage(self, share: RejectShare) -> None:
        reject_count, row_count, text = self._stages.get(share.scope_text, (0, 0, share.scope_text))
        self._stages[text] = RejectShare(reject_count + share.reject_count, row_count + share.row_count, text)

    def add_step(self, step_counts: RejectCounts, total: RejectShare, output_count: int) -> None:
        """`total` and `output_count` are those of the step, which has ended."""
        for source_id, rejects in step_counts._rejects.items():
            if step_counts._is_expanded(source_id, output_count):
                rejects.row_keys.clear()  # each of these source rows may have lost only one of its rows
        with _merge_lock:
            self.child_counts = self.child_counts or RejectCounts(self)
            self.child_counts._merge_step(step_counts, total)

    def summarize(self, total: RejectShare) -> RejectSummary:
        """Return what `add_step` gives the caller, without the source IDs, which last for one process."""
        counts = RejectCounts(self)
        counts._merge_step(self, total)
        for source_id, rejects in counts._rejects.items():
            if source_id not in counts._sizes:
                name, row_count = self._find_size(source_id)
                counts._add_skipped_source(RejectShare(rejects.distinct_count, row_count, f"of {name}"))
        return RejectSummary(list(counts._stages.values()), list(counts._skipped_sources.values()))

    def _merge_step(self, step_counts: RejectCounts, total: RejectShare) -> None:
        for counts in filter(None, (step_counts, step_counts.child_counts)):
            self.merge(counts)
        self.add_stage(total)

    def add_skipped_step(self, summary: RejectSummary) -> None:
        with _merge_lock:
            self.child_counts = self.child_counts or RejectCounts(self)
            for share in summary.stages:
                self.child_counts.add_stage(share)
            for share in summary.shared_sources:
                self.child_counts._add_skipped_source(share)

    def _add_skipped_source(self, share: RejectShare) -> None:
        earlier = self._skipped_sources.get(share.scope_text)
        reject_count = share.reject_count + (earlier.reject_count if earlier else 0)
        self._skipped_sources[share.scope_text] = share._replace(reject_count=reject_count)

    def merge(self, other: RejectCounts) -> None:
        """Two steps may read the same `Rows`, so what comes from reading a source is not added up."""
        self._input_count += other._input_count
        self.unattributed_count += other.unattributed_count
        self._non_input_ids |= other._non_input_ids
        for source_id, size in other._sizes.items():
            self._sizes[source_id] = max(size, self._sizes.get(source_id, size), key=itemgetter(1))
        for source_id, other_rejects in other._rejects.items():
            rejects = self._rejects.setdefault(source_id, _SourceRejects())
            rejects.unreadable_count = max(rejects.unreadable_count, other_rejects.unreadable_count)
            rejects.reject_count += other_rejects.reject_count
            rejects.row_keys |= other_rejects.row_keys
        for share in other._stages.values():
            self.add_stage(share)
        for share in other._skipped_sources.values():
            self._add_skipped_source(share)

    def has_rejects(self, source_id: int) -> bool:
        return any(source_id in counts._rejects for counts in self._iter_visible())

    def list_shares(self, output_count: int = 0) -> list[RejectShare]:
        """Return the share of each stage and each source with rejects, given the largest output's size."""
        with _merge_lock:
            shares = [*self._stages.values(), *self._skipped_sources.values()]
            for source_id, rejects in self._rejects.items():
                name, row_count = self._find_size(source_id)
                if not row_count:
                    continue
                if self._is_expanded(source_id, output_count):
                    total = rejects.reject_count + output_count
                    shares.append(RejectShare(rejects.reject_count, total, f"made from {name}"))
                    shares.append(RejectShare(rejects.unreadable_count, row_count, f"of {name}"))
                else:
                    skipped = self._skipped_sources.get(f"of {name}")
                    reject_count = rejects.distinct_count + (skipped.reject_count if skipped else 0)
                    shares.append(RejectShare(reject_count, row_count, f"of {name}"))
        return shares

    def iter_empty_output_shares(self) -> Iterator[RejectShare]:
        """Yield the rejects of each loop that wrote no row. They are all the rows that passed its filter."""
        filled_spans = [span for span in self.output_spans if not span.is_empty]
        for name, start, end, is_empty in self.output_spans:
            if not filled_spans:  # the loop may have collected its rows before the output was opened
                yield RejectShare(end, end, f"for {name}")
            elif is_empty and not any(span.start < end and start < span.end for span in filled_spans):
                yield RejectShare(end - start, end - start, f"for {name}")

    def get_total(self, scope_text: str, input_count: int, output_count: int | None) -> RejectShare:
        """Return the share over all sources, which is 0 of 0 if the number of rows is unknown.

        Args:
            input_count: The step's `input` count, which also has the rows of converted jobs' readers.
            output_count: The row count of the largest output, or None if there is no output.
        """
        reject_count, row_count = self.unattributed_count, max(self._input_count, input_count)
        for source_id, rejects in self._rejects.items():
            if source_id not in self._non_input_ids:
                reject_count += rejects.distinct_count
            if source_id not in self._sizes:
                row_count += self._find_size(source_id)[1]
        if max(reject_count, output_count or 0) > row_count:  # the step has rows that no source counted
            if output_count is None:
                return RejectShare(0, 0, scope_text)
            row_count = reject_count + output_count
        return RejectShare(reject_count, row_count, scope_text)

    def _is_expanded(self, source_id: int, output_count: int) -> bool:
        """Return whether a source row gives several rows, as in an unpivot. Then the output is counted."""
        return output_count > max(self._input_count, self._find_size(source_id)[1])

    def _find_size(self, source_id: int) -> tuple[str, int]:
        sizes = (counts._sizes[source_id] for counts in self._iter_visible() if source_id in counts._sizes)
        return max(sizes, key=itemgetter(1), default=("", 0))

    def _iter_visible(self) -> Iterator[RejectCounts]:
        counts: RejectCounts | None = self
        while counts:
            yield from filter(None, (counts, counts.child_counts))
            counts = counts.parent
