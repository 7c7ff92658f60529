"""A call's arguments as JSON, so that a resumed run can recognise the same call."""

import copyreg
import dataclasses
import hashlib
import inspect
import json
import pickle
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import cached_property
from itertools import count
from pathlib import Path, PurePath
from types import CellType, SimpleNamespace
from typing import Any, NamedTuple, override
from uuid import UUID, uuid4
from weakref import WeakKeyDictionary

from pydantic import BaseModel

from subjob.control.tree import CallNode
from subjob.paths import moved_files
from subjob.rows.buffers import Buffer
from subjob.rows.collection import Rows
from subjob.rows.operations.lookups import Lookup
from subjob.rows.operations.spill import RowSpill
from subjob.rows.readers.source import SourceReader
from subjob.rows.row import Row
from subjob.sources import Source
from subjob.sources.arrow import ArrowSource
from subjob.sources.files import FileSource
from subjob.sources.records import RecordSource
from subjob.writing import Plan

_DATA_LIBRARIES = ("numpy", "pandas", "polars", "pyarrow")
_RESOURCE_METHODS = ("close", "connect", "__enter__")
_SCALAR_TYPES = (str, int, float, Decimal, date, time, timedelta, PurePath, UUID, Enum)
_HASHED_ROWS = 65_536  # at a time, to limit memory


class RowsFingerprint(NamedTuple):
    """Identifies rows by their source or their content."""

    digest: str
    files: frozenset[Path]
    part_count: int = 0  # of a buffer, which may grow between two calls


# Of Rows and lookups, as first seen.
_fingerprints: WeakKeyDictionary[Any, RowsFingerprint] = WeakKeyDictionary()
_keys_lock = threading.Lock()
_fingerprints_lock = threading.RLock()  # their temporary files have one read position


def allocate_call_key(parent: CallNode, name: str, arguments: Mapping[str, Any]) -> tuple[str, set[Path]]:
    """Return a key for this call, and the files that its arguments read.

    The key comes from the caller, the name, the arguments and the number among equal calls. A call that fails
    frees its key, so the try that passes has the same key as the first one.
    """
    encoder = _ArgumentEncoder(parent.iterator_indexes)
    values = encoder.encode(dict(arguments))
    call = hashlib.sha256(json.dumps([parent.key, name, values]).encode()).hexdigest()[:32]
    with _keys_lock:
        key = next(key for index in count() if (key := f"{call}-{index}") not in parent.used_keys)
        parent.used_keys.add(key)
    return key, encoder.files


def index_iterators(parent: CallNode, arguments: Iterable[Any]) -> None:
    """Number the iterators among a call's arguments in the job's thread, where their order is the same."""
    encoder = _ArgumentEncoder(parent.iterator_indexes)
    for argument in arguments:
        for value in argument if isinstance(argument, list | tuple) else [argument]:
            if isinstance(value, Rows):
                encoder.encode(value)
            elif isinstance(value, Iterator):
                encoder.get_iterator_index(value)


def encode_for_comparison(value: Any) -> Any:
    """A data frame becomes a hash of its content, and any other object is what pickle would store of it.

    Rows give their origin. A connection or another resource gives only its type, because its state differs
    in each attempt. So do Subjob's own plans, which have no `==`.
    """
    return _ArgumentEncoder({}).encode(value)


class _ArgumentEncoder:
    def __init__(self, iterator_indexes: dict[int, tuple[int, Any]], *, is_in_rows: bool = False) -> None:
        self.files: set[Path] = set()
        self._iterator_indexes, self._is_in_rows = iterator_indexes, is_in_rows
        self._seen: dict[int, tuple[int, Any]] = {}  # holds each object, so that no other gets its id

    def get_iterator_index(self, iterator: Iterator[Any]) -> int:
        """An iterator can't be read ahead, so its order among the job's iterators tells it apart."""
        with _keys_lock:
            return self._iterator_indexes.setdefault(id(iterator), (len(self._iterator_indexes), iterator))[0]

    def encode(self, value: Any) -> Any:
        if isinstance(value, _SCALAR_TYPES):
            return str(value)
        if value is None:
            return "NoneType"
        if isinstance(value, list | tuple):
            return [self.encode(item) for item in value]
        if isinstance(value, set | frozenset):
            return sorted((self.encode(item) for item in value), key=str)
        if isinstance(value, dict | BaseModel | Row):
            items = vars(value) if isinstance(value, Row) else dict(value)
            return {str(self.encode(name)): self.encode(item) for name, item in items.items()}
        if isinstance(value, Rows | Lookup):
            fingerprint = self._compute_fingerprint(value)
            self.files |= fingerprint.files
            return fingerprint.digest
        if isinstance(value, Plan) and isinstance(value.load.source, FileSource):
            self._record_files(value.load.source)  # asking for its schema would scan the files
        if dataclasses.is_dataclass(value) and type(value).__eq__ is not object.__eq__:
            fields = dataclasses.fields(value)
            return [self.encode(getattr(value, field.name)) for field in fields if field.compare]
        if inspect.isclass(value):
            return value.__qualname__
        if id(value) in self._seen:  # objects may refer to each other
            return self._seen[id(value)][0]
        self._seen[id(value)] = len(self._seen), value
        return self._encode_object(value)

    def _encode_object(self, value: Any) -> Any:
        if isinstance(value, SourceReader):
            return self._encode_source(value.source)
        if isinstance(value, RowSpill):
            return _hash_values(value.read_values())
        if inspect.isroutine(value):
            return self._encode_function(value)
        if (isinstance(value, Iterator) and not _is_resource(type(value))) or inspect.isgenerator(value):
            values = inspect.getgeneratorlocals(value).values() if inspect.isgenerator(value) else ()
            sources = [item for item in values if isinstance(item, str | Path | int | date | Rows)]
            return [self.get_iterator_index(value), self.encode(sources)]
        with suppress(Exception):  # it can't be pickled, and each class has its own error for that
            if (content := _get_content_bytes(value)) is not None:
                return hashlib.sha256(content).hexdigest()
            if not _is_known_by_type(type(value)):
                return self.encode(_get_reduce_parts(value))
        return type(value).__name__

    def _encode_function(self, function: Any) -> Any:
        """Encode its name and bound values. In an operation on rows, those are its inputs and options."""
        name = getattr(function, "__qualname__", "")
        bound_values = [
            function.__self__ if inspect.ismethod(function) else None,
            *map(_get_cell_value, getattr(function, "__closure__", None) or ()),
            *(getattr(function, "__defaults__", None) or ()),
        ]
        if not self._is_in_rows:  # a callback's other objects may collect results, so they differ on resume
            bound_values = [value for value in bound_values if isinstance(value, _SCALAR_TYPES)]
        if name.endswith("<lambda>"):  # all the lambdas of a function have one name
            code = function.__code__
            constants = [value for value in code.co_consts if not inspect.iscode(value)]
            bound_values += [code.co_code.hex(), code.co_names, constants]
        return [name, self.encode(bound_values)]

    def _record_files(self, source: FileSource) -> list[Path]:
        """Return the paths that the files had before an earlier attempt moved them."""
        originals = {new.absolute(): old for old, new in list(moved_files.get().items())}
        paths = [originals.get(path.absolute(), path.absolute()) for path in source.paths]
        self.files.update(paths)
        return paths

    def _encode_source(self, source: Source) -> Any:
        """A file is known by its path, and its record has its content. Other rows were fetched already."""
        if isinstance(source, FileSource):
            paths = self._record_files(source)
            return [self.encode(paths), self.encode(source._options), source.schema.names]
        if not isinstance(source, ArrowSource | RecordSource):  # reading it may be costly, or have effects
            return source.name
        return [_compute_arrow_digest(batch.data).hex() for batch in source.batches()]

    def _compute_fingerprint(self, value: Rows | Lookup[Any]) -> RowsFingerprint:
        with _fingerprints_lock:
            if isinstance(value, Buffer):
                value.read()  # moves its pending rows to the temporary file
                part_count = len(value._parts)
                if value not in _fingerprints or _fingerprints[value].part_count != part_count:
                    digest = _hash_values(row for part in value._spill.read_values() for row in part)
                    _fingerprints[value] = RowsFingerprint(digest, frozenset(), part_count)
            elif value not in _fingerprints:
                encoder = _ArgumentEncoder(self._iterator_indexes, is_in_rows=True)
                _fingerprints[value] = RowsFingerprint("recursive", frozenset())
                content = encoder.encode(value.read) if isinstance(value, Rows) else value._matches
                _fingerprints[value] = RowsFingerprint(_hash_values([content]), frozenset(encoder.files))
            return _fingerprints[value]


class _RowPickler(pickle.Pickler):
    @override
    def reducer_override(self, value: Any) -> Any:
        """Omit a row's source, which has another id in each attempt."""
        return (dict, (vars(value),)) if isinstance(value, Row) else NotImplemented


def _hash_values(parts: Iterable[Any]) -> str:
    """Return a digest of plain values and rows. This is many times faster than `encode_for_comparison`."""
    digest = hashlib.sha256()
    pickler = _RowPickler(SimpleNamespace(write=digest.update))
    pickler.fast = True  # without a memo, equal values give equal bytes
    for part in parts:
        try:
            pickler.dump(part)
        except ValueError, RecursionError:  # it refers to itself; a unique digest never skips another call
            digest.update(uuid4().bytes)
        except pickle.PickleError, TypeError, AttributeError:  # such as an instance of a local class
            digest.update(json.dumps(encode_for_comparison(part)).encode())
    return digest.hexdigest()


def _get_cell_value(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # the variable has no value yet
        return None


def _is_resource(kind: type) -> bool:
    return any(hasattr(kind, name) for name in _RESOURCE_METHODS)


def _is_known_by_type(kind: type) -> bool:
    is_internal = kind.__module__.startswith("subjob.") and kind.__eq__ is object.__eq__  # type: ignore[comparison-overlap]
    return is_internal or _is_resource(kind)


def _get_reduce_parts(value: Any) -> list[Any]:
    """Pickled bytes are not comparable: they depend on the order of sets, which differs in each process."""
    reduce = copyreg.dispatch_table.get(type(value))
    reduced = reduce(value) if reduce else value.__reduce_ex__(4)
    parts = [list(part) if isinstance(part, Iterator) else part for part in reduced]
    if parts[2:] and isinstance(parts[2], dict):  # a step that is skipped fills no cache
        parts[2] = {name: item for name, item in parts[2].items() if not _is_cache(type(value), name)} or None
    return parts


def _is_cache(kind: type, name: object) -> bool:
    return isinstance(getattr(kind, str(name), None), cached_property)


def _get_content_bytes(value: Any) -> bytes | None:
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if type(value).__module__.partition(".")[0] not in _DATA_LIBRARIES:
        return None
    if hasattr(value, "to_pandas") and hasattr(value, "slice"):
        starts = range(0, len(value) or 1, _HASHED_ROWS)
        return b"".join(_compute_arrow_digest(value.slice(start, _HASHED_ROWS)) for start in starts)
    import numpy as np  # most jobs don't pay for these imports
    import pandas as pd

    if isinstance(value, np.ndarray | np.generic):
        value = value.ravel()
    elif not isinstance(value, pd.DataFrame | pd.Series | pd.Index):
        return None
    frame = pd.DataFrame(value)
    # A column of objects may hold lists, which have no hash.
    as_text = {name: str for name, kind in frame.dtypes.items() if kind == np.dtype(object)}
    rows = pd.util.hash_pandas_object(frame.astype(as_text))
    return repr(list(frame.columns)).encode() + rows.to_numpy().tobytes()


def _compute_arrow_digest(part: Any) -> bytes:
    """`part` is a slice of a table or a column of Arrow or Polars."""
    import numpy as np
    import pyarrow as pa

    data = part.to_arrow() if hasattr(part, "to_arrow") else part
    table = pa.table(data if isinstance(data, pa.Table | pa.RecordBatch) else {"": data}).combine_chunks()
    with suppress(pa.ArrowNotImplementedError):  # a copy has no leftover bytes under nulls or around a slice
        table = table.take(np.arange(len(table)))
    stream = pa.BufferOutputStream()
    with pa.ipc.new_stream(stream, table.schema) as writer:
        writer.write_table(table)
    return hashlib.sha256(stream.getvalue()).digest()
