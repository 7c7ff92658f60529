"""Reads a result straight from PyMySQL's socket into Arrow columns.

PyMySQL decodes a value at a time, which takes ten times as long as the server needs to send it. Here
Python only steps from packet to packet. A row is one packet: three bytes of length, a sequence number,
and then each value as its length (or a marker for NULL) and its bytes.
"""

import struct
from array import array
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa
import pymysql
from pymysql.constants import CLIENT, COMMAND, CR

from subjob.databases.driver_errors import attach_statement
from subjob.databases.engines.mysql.driver.connection import check_truncation_warnings

_BATCH_BYTES = 4 << 20
_READ_BYTES = 1 << 20
_HEADER_BYTES = 4
_MAX_PACKET_BYTES = 0xFFFFFF  # a row of this length continues in the next packet
_NULL, _END, _ERROR = 0xFB, 0xFE, 0xFF
_LENGTH_BYTES = {0xFC: 2, 0xFD: 3, 0xFE: 8}  # after these prefixes, a value's length takes more bytes
_DRIVER_INTERNALS = (
    "_execute_command",
    "_force_close",
    "_read_packet",
    "_result.field_count",
    "_result.unbuffered_active",
    "_rfile.read1",
)
_field_packet = attrgetter("protocol.FieldDescriptorPacket")  # not imported: a later version may remove it

PacketChunk = tuple[bytearray, "array[int]"]  # packets, and where each starts


def is_supported(driver: Any) -> bool:
    """Whether PyMySQL's internals are as this module expects. Call it after a statement has run."""
    try:
        attrgetter(*_DRIVER_INTERNALS)(driver)
        attrgetter("read_struct")(_field_packet(pymysql))
        return not driver.client_flag & (CLIENT.COMPRESS | CLIENT.DEPRECATE_EOF)  # they change the packets
    except AttributeError:
        return False


def describe_query(driver: Any, sql: str) -> list[Any]:
    """Return the result's columns without running the query."""
    with attach_statement(sql):
        driver._execute_command(COMMAND.COM_STMT_PREPARE, sql)
        _, statement, columns, parameters = driver._read_packet().read_struct("<BIHH")
    for _ in range(parameters + bool(parameters)):
        driver._read_packet()
    fields = [driver._read_packet(_field_packet(pymysql)) for _ in range(columns)]
    if columns:
        driver._read_packet()
    driver._execute_command(COMMAND.COM_STMT_CLOSE, struct.pack("<I", statement))
    return fields


def read_columns(driver: Any, sql: str, cancel: Callable[[], None]) -> Generator[list[pa.Array]]:
    """Yield a query's rows in batches, each column as the bytes that the server sent."""
    with attach_statement(sql):
        driver.query(sql, unbuffered=True)
    result = driver._result
    if not result.unbuffered_active:
        return
    result.unbuffered_active = False
    chunks = _iter_chunks(driver)
    try:
        for data, starts in chunks:
            yield _split_columns(data, starts, result.field_count)
    except GeneratorExit:  # the rest must be read before the connection can be used again
        cancel()
        with suppress(pymysql.MySQLError):
            for _ in chunks:
                pass
        raise
    except pymysql.MySQLError:
        raise
    except BaseException:  # interrupted in the middle of a packet
        driver._force_close()
        raise


def _receive(socket: Any, size: int) -> bytes:
    with suppress(OSError):
        if data := socket.read1(size):
            return bytes(data)
    raise pymysql.OperationalError(CR.CR_SERVER_LOST, "Lost connection to the server during a query")


def _iter_chunks(driver: Any) -> Iterator[PacketChunk]:
    socket = driver._rfile
    data, starts, offset = bytearray(), array("q"), 0
    while True:
        data += _receive(socket, _READ_BYTES)
        offset = _scan_packets(data, _skip_short_packets(data, offset, starts), starts)
        if starts and _is_end_packet(data[starts[-1] + _HEADER_BYTES : offset]):
            (warning_count,) = struct.unpack_from("<H", data, starts[-1] + _HEADER_BYTES + 1)
            if warning_count:
                check_truncation_warnings(driver)
            if len(starts) > 1:
                yield data, starts[:-1]
            return
        is_long = data[offset : offset + 3] == b"\xff\xff\xff"
        if is_long or offset >= _BATCH_BYTES:
            if starts:
                yield data, starts
            data, starts, offset = data[offset:], array("q"), 0
        if is_long:
            yield _read_multi_packet_row(socket, data), array("q", [0])
            data = bytearray()


def _skip_short_packets(data: bytearray, offset: int, starts: array[int]) -> int:
    """Do the first part of `_scan_packets` without a loop, for as long as the packets are under 256 bytes.

    Their headers have two zero bytes after the length. A value may look the same, so an offset counts only
    if the packet before it ends there.
    """
    if data[offset + 1 : offset + 3] != b"\0\0" or not data[offset]:
        return offset
    octets = np.frombuffer(data, np.uint8, offset=offset)
    is_zero = octets == 0
    candidates = np.flatnonzero((is_zero[1:-1] & is_zero[2:]) > is_zero[:-2])
    is_adjacent = candidates[:-1] + octets[candidates[:-1]] + _HEADER_BYTES == candidates[1:]
    count = np.append(is_adjacent, False).argmin()
    starts.frombytes((candidates[:count] + offset).astype(np.int64).tobytes())
    return offset + int(candidates[count])


def _scan_packets(data: bytearray, offset: int, starts: array[int]) -> int:
    """Append the start of each complete packet from `offset` on, and return the end of the last."""
    unpack_header, add_start = struct.Struct("<I").unpack_from, starts.append
    with suppress(struct.error):
        while True:
            add_start(offset)
            offset += (unpack_header(data, offset)[0] & 0xFFFFFF) + 4
    starts.pop()
    return starts.pop() if offset > len(data) else offset


def _is_end_packet(packet: bytearray) -> bool:
    if packet[0] == _ERROR:
        pymysql.err.raise_mysql_exception(bytes(packet))
    return packet[0] == _END and len(packet) < 9


def _read_multi_packet_row(socket: Any, data: bytearray) -> bytearray:
    """Read the rest of a row of several packets, and join them into one."""

    def read_until(size: int) -> None:
        while len(data) < size:
            data.extend(_receive(socket, min(_READ_BYTES, size - len(data))))

    end, length = _HEADER_BYTES + _MAX_PACKET_BYTES, _MAX_PACKET_BYTES
    while length == _MAX_PACKET_BYTES:
        read_until(end + _HEADER_BYTES)
        length = int.from_bytes(data[end : end + 3], "little")
        del data[end:]
        end += length
    read_until(end)
    return data


def _split_columns(data: bytearray, starts: array[int], count: int) -> list[pa.Array]:
    octets, buffer = np.frombuffer(data, np.uint8), pa.py_buffer(data)
    offset = np.array(starts, np.intp) + _HEADER_BYTES
    value_indexes = np.arange(0, 2 * len(offset), 2, dtype=np.int32)
    columns = []
    for _ in range(count):
        prefixes = octets.take(offset)
        offset += 1
        lengths, nulls = prefixes.astype(np.intp), None
        if prefixes.max() >= _NULL:
            nulls = prefixes == _NULL
            lengths[nulls] = 0
            for prefix, width in _LENGTH_BYTES.items():
                long_indexes = np.flatnonzero(prefixes == prefix)
                first = offset[long_indexes]
                lengths[long_indexes] = sum(octets[first + n].astype(np.intp) << 8 * n for n in range(width))
                offset[long_indexes] += width
        # The values and the gaps between them make one array over the packets; every other item is kept.
        bounds = np.empty(2 * len(offset), np.int32)
        bounds[0::2] = offset
        offset += lengths
        bounds[1::2] = offset
        with_gaps = pa.Array.from_buffers(pa.binary(), len(bounds) - 1, [None, pa.py_buffer(bounds), buffer])
        columns.append(with_gaps.take(pa.array(value_indexes, mask=nulls)))
    return columns
