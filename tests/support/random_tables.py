"""Tables of random schemas and edge-case values, on each engine."""

import json
import os
import struct
from datetime import date, datetime, timedelta
from decimal import Decimal
from random import Random
from uuid import UUID

from tests.support.servers import create_plain_engine

SEEDS = range(int(os.environ.get("TEST_TABLE_SEEDS", "1")))
NAMES = ["order", "Số điện thoại", 'a"b', "50%", "x:y", "a`b", "it's", "MixedCase", "a/b", "a.b", " :n"]
PIECES = [*" aA\\\n\r\t\"',éệ🙂\ufeff", "", "\\N", "NULL", "\\.", "%s", "007", "1e5"]


def make_integers(low, high):
    return lambda rng: rng.choice([low, high, 0, rng.randint(low, high)])


def make_signed_integers(bits):
    return make_integers(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def make_decimals(digits, scale):
    generate_unscaled = make_integers(1 - 10**digits, 10**digits - 1)
    return lambda rng: Decimal(f"{rng.choice([1, generate_unscaled(rng), generate_unscaled(rng)])}e-{scale}")


def make_floats(code):
    def generate(rng):
        (number,) = struct.unpack(code, rng.randbytes(struct.calcsize(code)))
        return rng.choice([number if abs(number) < float("inf") else 0.0, float(rng.randint(-9, 9)), 0.5])

    return generate


def make_texts(length, pieces=PIECES):
    return lambda rng: "".join(rng.choices(pieces, k=rng.randint(0, 6)))[:length]


def make_timestamps(first, last, digits=6):
    def generate(rng):
        timestamp = datetime(first, 1, 2) + timedelta(seconds=rng.randint(0, (last - first) * 365 * 86400))
        return timestamp.replace(microsecond=rng.choice([0, rng.randrange(0, 10**6, 10 ** (6 - digits))]))

    return generate


def generate_date(rng):
    return date.fromordinal(rng.randint(1, date.max.toordinal()))


def generate_duration(rng):
    sign, hours, minutes = rng.choice(["", "-"]), rng.randint(0, 837), rng.randint(1, 59)
    return f"{sign}{hours:02}:{minutes:02}:59.{rng.randint(0, 999999):06}"


def generate_blob(rng):
    return rng.choice([b"", b"\0", b"\\'", rng.randbytes(rng.randint(0, 9))])


def generate_json(rng):
    return json.dumps(
        {"b": [1.50, None, rng.random()], "a": make_texts(9)(rng)},
        ensure_ascii=False,
        indent=rng.choice([None, 1]),
    )


TYPES = {
    "mysql": {
        "tinyint(1)": make_signed_integers(8),
        "smallint unsigned": make_integers(0, 65535),
        "mediumint": make_signed_integers(24),
        "int(7) unsigned zerofill": make_integers(0, 2**32 - 1),
        "bigint": make_signed_integers(64),
        "bigint unsigned": make_integers(0, 2**64 - 1),
        "year": lambda rng: rng.choice([0, 1901, 2155]),
        "decimal(65,30)": make_decimals(65, 30),
        "decimal(65,0)": make_decimals(65, 0),
        "decimal(9,9)": make_decimals(9, 9),
        "float": make_floats("f"),
        "double": make_floats("d"),
        "char(5)": lambda rng: make_texts(5)(rng).rstrip(" "),
        "varchar(9)": make_texts(9),
        "varchar(9) CHARACTER SET latin1": make_texts(9, ["é", "€", "\\", " "]),
        "text CHARACTER SET sjis": make_texts(9, ["表", "a", "ソ", "?"]),
        "text CHARACTER SET utf16": make_texts(99),
        "enum('a', 'it''s', 'b,\\\\c', '')": lambda rng: rng.choice(["a", "it's", "b,\\c", ""]),
        "set('x', 'y z')": lambda rng: rng.choice(["", "x", "x,y z"]),
        "json": generate_json,
        "binary(3)": lambda rng: rng.randbytes(3),
        "varbinary(9)": generate_blob,
        "blob": generate_blob,
        "date": generate_date,
        "time(6)": generate_duration,
        "datetime": make_timestamps(1000, 9999, 0),
        "datetime(6)": make_timestamps(1, 9999),
        "timestamp(3) NULL": make_timestamps(1971, 2037, 3),
    },
    "postgresql": {
        "boolean": lambda rng: rng.random() < 0.5,
        "smallint": make_signed_integers(16),
        "bigint": make_signed_integers(64),
        "numeric(65,30)": make_decimals(65, 30),
        "numeric": make_decimals(20, 7),
        "real": make_floats("f"),
        "double precision": make_floats("d"),
        "varchar(9)": make_texts(9),
        "text": make_texts(99),
        "json": generate_json,
        "uuid": lambda rng: UUID(int=rng.getrandbits(128)),
        "bytea": generate_blob,
        "bit(9)": lambda rng: f"{rng.getrandbits(9):09b}",
        "date": generate_date,
        "time": lambda rng: make_timestamps(2000, 2001)(rng).time(),
        "interval": generate_duration,
        "timestamp(2)": make_timestamps(1, 9999, 2),
        "timestamptz": make_timestamps(1800, 9000),
    },
    "sqlite": {
        "INTEGER": make_signed_integers(64),
        "REAL": make_floats("d"),
        "TEXT": make_texts(99),
        "VARCHAR(9)": make_texts(9),
        "BLOB": generate_blob,
        "BOOLEAN": make_integers(0, 1),
        "DECIMAL(10,2)": lambda rng: rng.randint(-(10**9), 10**9) / 100,
        "DATE": lambda rng: date(rng.randint(1600, 9999), 2, 28).isoformat(),
        "DATETIME": lambda rng: str(make_timestamps(1900, 2100, 0)(rng)),
        "TIMESTAMP": lambda rng: str(make_timestamps(1900, 2100, 0)(rng)) + ".000001",
        "": make_signed_integers(64),
    },
}


def create_random_tables(database, seed):
    """Create tables that use each of the engine's types once. Return the SELECT and DELETE of each."""
    rng, queries = Random(seed), []
    quote_character, placeholder = {"mysql": ("`", "%s"), "postgresql": ('"', "%s"), "sqlite": ('"', "?")}[
        database.engine
    ]
    types = rng.sample(list(TYPES[database.engine].items()), len(TYPES[database.engine]))

    def quote(name):
        return quote_character + name.replace(quote_character, quote_character * 2) + quote_character

    for table in rng.sample(NAMES, len(NAMES)):
        columns, types = types[: (count := rng.randint(3, 9))], types[count:]
        if not columns:
            break
        declared = [
            f"{quote(name)} {kind}" for name, (kind, _) in zip(rng.sample(NAMES, 9), columns, strict=False)
        ]
        database.run_sql(
            f"CREATE TABLE {quote(table)} (n int {rng.choice(['', 'PRIMARY KEY'])}, {', '.join(declared)})"
        )
        rows = [
            (n, *(generate(rng) if rng.random() < 0.85 else None for _, generate in columns))
            for n in range(25)
        ]
        into = quote(table) if placeholder == "?" else quote(table).replace("%", "%%")
        with create_plain_engine(database.url).connect() as connection:
            connection.exec_driver_sql(
                f"INSERT INTO {into} VALUES ({', '.join([placeholder] * len(rows[0]))})", rows
            )
        queries.append((f"SELECT * FROM {quote(table)} ORDER BY n", f"DELETE FROM {quote(table)}"))
    return queries
