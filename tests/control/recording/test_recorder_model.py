"""Random jobs fail at a random point, their inputs change, and they are resumed.

The result must be that of a plain model's clean run, or the resume must refuse. With no change, or only a
new file, it must not refuse. TEST_RESUME_SEEDS sets the number of jobs.
"""

import os
import random
from collections import Counter
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from subjob import (
    SubjobError,
    abort,
    archive_files,
    current_context,
    delete_files,
    job,
    list_files,
    repeat_until,
    require_rows,
    rows,
    send_mail,
    step,
)
from subjob.control import is_resumed
from subjob.flows.load_file import load_file
from subjob.tasks.sql import execute
from tests.support.resuming import resume_run

SEED_COUNT = int(os.environ.get("TEST_RESUME_SEEDS", "10"))
CHANGES = ("none", "new_file", "replaced_file", "table", "variable")
REFUSAL_IDS = (
    "resume.file_changed",
    "resume.table_changed",
    "resume.variable_changed",
    "resume.arguments_changed",
    "resume.read_out_of_order",
    "resume.write_out_of_order",
)
DIRECTORIES = ("east", "west")
READABLE_TABLES = ("source", "staging", "facts")
TABLES = (*READABLE_TABLES, "totals", "counter", "audit")
SCHEMA = "operation integer, value integer"
FILE_LOADS = ("stage", "append_files", "child_job", "map", "loop", "poll")


@dataclass(frozen=True)
class Operation:
    index: int
    kind: str
    directory: str
    table: str  # the one that it reads
    options: dict


@dataclass
class State:
    """The model. A file is a list of values, and a table is a list of (operation, value)."""

    files: dict[str, list[int]]
    tables: dict[str, list[tuple[int, int]]]
    rate: int = 1
    archived: list[list[int]] = field(default_factory=list)
    mails: list[str] = field(default_factory=list)

    def normalize(self):
        tables = {name: sorted(table_rows) for name, table_rows in self.tables.items()}
        return self.files, tables, sorted(self.archived), self.mails


def generate_job(generator):
    kinds = [
        *FILE_LOADS,
        "stage",
        "append_table",
        "append_table",
        "total",
        "total",
        "increment",
        "mail",
        "sql",
    ]
    operations, loaded, removed = [], set(), set()
    for index in range(generator.randint(3, 7)):
        kind, directory = (
            generator.choice([*kinds, "archive", "archive", "delete"]),
            generator.choice(DIRECTORIES),
        )
        is_removal = kind in ("archive", "delete")
        if (directory in removed and (is_removal or kind in FILE_LOADS)) or (
            is_removal and directory not in loaded
        ):
            kind = generator.choice(["mail", "total", "append_table"])
        elif is_removal or kind in FILE_LOADS:
            (removed if is_removal else loaded).add(directory)
        options = generator.choice([{}, {}, {"checkpoint": True}, {"checkpoint": True, "retry": True}])
        operations.append(Operation(index, kind, directory, generator.choice(READABLE_TABLES), options))
    return operations


def run_model(operations, initial_state):
    state = deepcopy(initial_state)
    tables = state.tables
    for operation in operations:
        names = sorted(name for name in state.files if name.startswith(operation.directory))
        file_values = [value for name in names for value in state.files[name]]
        table_values = [value for _, value in tables[operation.table]]
        match operation.kind:
            case "stage":
                tables["staging"] = [(operation.index, value) for value in file_values]
            case "child_job":
                tables["facts"] += [(-1, value) for value in file_values]
            case "append_files" | "map" | "loop" | "poll":
                tables["facts"] += [(operation.index, value) for value in file_values]
            case "append_table":
                tables["facts"] += [(operation.index, value * state.rate) for value in table_values]
            case "total":
                tables["totals"].append((operation.index, sum(table_values)))
            case "increment":
                tables["counter"] = [(0, tables["counter"][0][1] + 1)]
            case "mail":
                state.mails.append(f"{operation.index}: {len(table_values)} rows")
            case "sql":
                tables["audit"].append((operation.index, state.rate))
            case "archive":
                state.archived += [state.files.pop(name) for name in names]
            case "delete":
                state.files = {name: values for name, values in state.files.items() if name not in names}
    return state


failure_point = {}  # the operation in or before which the first attempt fails


def fail_if_due(index, is_inside=True):
    if failure_point == {"index": index, "is_inside": is_inside} and not is_resumed():
        abort("Injected failure.")


def write_values(index, values, table, if_exists):
    records = [{"operation": index, "value": value} for value in values]
    rows.from_values(records, SCHEMA).to_table("shop", table, if_exists=if_exists, force=True)


def load_files(index, pattern, table, if_exists) -> bool:
    write_values(index, [row.value for row in rows.from_file(pattern)], table, if_exists)
    fail_if_due(index)
    return True


def append_rows(index, source) -> None:
    write_values(index, values := [row.value for row in source], "facts", "append")
    if values[0] % 100 == 10:  # the directory's first file, so that the others are loaded
        fail_if_due(index)


def append_table(index, table) -> None:
    rate = int(current_context().variables["rate"])
    write_values(index, [row.value * rate for row in rows.from_table("shop", table)], "facts", "append")
    fail_if_due(index)


def sum_table(index, table) -> None:
    write_values(index, [sum(row.value for row in rows.from_table("shop", table))], "totals", "upsert")
    fail_if_due(index)


def increment_counter(index) -> None:
    [counter] = rows.from_table("shop", "counter")
    write_values(0, [counter.value + 1], "counter", "upsert")
    fail_if_due(index)


def append_in_loop(append, index, pattern):
    errors = []
    for path in list_files(pattern):
        try:
            append(index, rows.from_file(path))
        except SubjobError as error:
            errors.append(error)
    if errors:
        raise errors[0]


def run_operation(operation):
    index, table, pattern = operation.index, operation.table, f"{operation.directory}/*.csv"
    as_step = step(**operation.options)
    actions = {
        "stage": lambda: as_step(load_files)(index, pattern, "staging", "replace"),
        "append_files": lambda: as_step(load_files)(index, pattern, "facts", "append"),
        "poll": lambda: repeat_until(actions["append_files"], delay=0, attempts=1),
        "child_job": lambda: load_file(pattern, "shop", "facts", "append"),
        "map": lambda: (
            as_step(append_rows).map(index, list(map(rows.from_file, list_files(pattern)))).result()
        ),
        "loop": lambda: append_in_loop(as_step(append_rows), index, pattern),
        "append_table": lambda: as_step(append_table)(index, table),
        "total": lambda: as_step(sum_table)(index, table),
        "increment": lambda: step(increment_counter)(index),
        "mail": lambda: send_mail(f"{index}: {require_rows('shop', table, 0)} rows", to="ann@example.com"),
        "sql": lambda: execute(
            "shop",
            "INSERT INTO audit VALUES (:index, :rate)",
            {"index": index, "rate": int(current_context().variables["rate"])},
        ),
        "archive": lambda: archive_files(pattern, f"archive/{operation.directory}"),
        "delete": lambda: delete_files(pattern),
    }
    actions[operation.kind]()


def build_job(operations):
    @job
    def random_job():
        for operation in operations:
            fail_if_due(operation.index, is_inside=False)
            run_operation(operation)
            fail_if_due(operation.index)
        if not is_resumed():
            abort("Injected failure.")

    return random_job


def write_file(sandbox, name, values):
    return sandbox.add_file(name, "operation,value\n" + "".join(f"-1,{value}\n" for value in values))


def read_values(path):
    return [int(line.partition(",")[2]) for line in path.read_text().splitlines()[1:]]


def read_state(sandbox):
    return State(
        files={str(path): read_values(path) for name in DIRECTORIES for path in Path(name).glob("*.csv")},
        tables={
            name: [(row["operation"], row["value"]) for row in sandbox.table("shop", name)] for name in TABLES
        },
        archived=[read_values(path) for path in Path("archive").rglob("*.csv")],
        mails=[mail.subject for mail in sandbox.mails],
    )


def create_inputs(sandbox):
    files = {
        f"{directory}/{file_index}.csv": [
            100 * directory_index + 10 * file_index + offset for offset in (0, 1)
        ]
        for directory_index, directory in enumerate(DIRECTORIES, 1)
        for file_index in (1, 2)
    }
    for name, values in files.items():
        write_file(sandbox, name, values)
    keys = {name: " PRIMARY KEY" if name in ("totals", "counter") else "" for name in TABLES}
    sandbox.execute(
        "shop",
        *(f"CREATE TABLE {name} (operation INTEGER{keys[name]}, value INTEGER)" for name in TABLES),
        "INSERT INTO source VALUES (-1, 1), (-1, 2)",
        "INSERT INTO staging VALUES (-1, 3)",
        "INSERT INTO counter VALUES (0, 0)",
    )
    sandbox.set_variables(rate=1)
    return read_state(sandbox)


@pytest.mark.parametrize("seed", range(SEED_COUNT))
def test_a_resumed_run_equals_a_clean_run_or_refuses(sandbox, seed):
    generator, change = random.Random(seed), CHANGES[seed % len(CHANGES)]
    operations, initial_state = generate_job(generator), create_inputs(sandbox)
    failure_point.update(index=generator.randint(1, len(operations)), is_inside=generator.random() < 0.5)
    random_job = build_job(operations)
    failed = sandbox.run(random_job)
    assert "Injected failure" in failed.message

    changed_state, other_results, expected_states = deepcopy(initial_state), [], []
    if change in ("new_file", "replaced_file"):
        file_index = generator.choice([0, 3] if change == "new_file" else [1, 2])
        name = f"{generator.choice(DIRECTORIES)}/{file_index}.csv"
        if not Path(name).exists():  # it may also stay for the next run, as if it had arrived later
            expected_states.append(late_state := run_model(operations, initial_state))
            late_state.files[name] = [901, 902]
        write_file(sandbox, name, [901, 902])
        changed_state.files[name] = [901, 902]
    elif change == "table":
        path = write_file(sandbox, "correction.csv", [7, 8, 9])
        other_results.append(sandbox.run(load_file, path, "shop", "source", "replace"))
        changed_state.tables["source"] = [(-1, 7), (-1, 8), (-1, 9)]
    elif change == "variable":
        sandbox.set_variables(rate=5)
        changed_state.rate = 5
    expected_states.append(run_model(operations, changed_state))

    state_before = read_state(sandbox)
    resumed = resume_run(sandbox, random_job, failed, other_results)
    state = read_state(sandbox)
    print(f"Change {change}: code {resumed.code}")
    if resumed.code < 10:
        assert resumed.code == 0, resumed.message
        assert state.normalize() in [expected.normalize() for expected in expected_states], operations
    else:
        assert change not in ("none", "new_file"), (resumed.message, operations)
        assert resumed.error.id in REFUSAL_IDS, resumed.message
        assert (state.files, state.archived) == (state_before.files, state_before.archived)
        assert Counter(state.tables["facts"]) == Counter(state_before.tables["facts"])
        assert (state.mails, state.tables["audit"]) == (state_before.mails, state_before.tables["audit"])
