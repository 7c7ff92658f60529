"""The part of Prefect's API that a run uses, answered from memory.

Prefect's own engine runs against it, so retries, hooks, futures and child flows work as with a server.
It has no blocks, variables or deployments, and no history of other runs.
"""

import json
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from uuid import uuid4

import httpx
from prefect.settings import temporary_settings

from subjob.blocks.context_reader import CONTEXT_TYPE
from subjob.prefect_internals import serve_requests_in_memory

_URL = "http://sandbox.invalid/api"  # requests to it never leave the process
_ID = re.compile(r"[0-9a-f-]{36}")

Json = dict[str, Any]


@contextmanager
def use_in_memory_prefect(home: Path) -> Iterator[None]:
    """Flows that are called in this block use no server. Prefect and Subjob keep their files in `home`."""
    settings: dict[Any, Any] = {
        "home": home,
        "results.local_storage_path": home / "storage",
        "api.url": _URL,
        "ui_url": "",
        "client.csrf_support_enabled": False,
        "client.server_version_check_enabled": False,
        "logging.to_api.enabled": False,
    }
    with temporary_settings(settings), serve_requests_in_memory(_URL, MemoryApi().handle_request):
        yield


class MemoryApi:
    def __init__(self) -> None:
        self._objects: dict[str, Json] = {}  # flows, flow runs, task runs and artifacts, by id
        self._inputs: dict[str, dict[str, Json]] = {}  # by flow run, and then by key
        self._lock = threading.Lock()
        self._routes: dict[str, Callable[[str, Any], Any]] = {
            "GET /hello": lambda *_: "hello",
            "GET /health": lambda *_: True,
            f"GET /block_types/slug/{CONTEXT_TYPE}/block_documents": lambda *_: [],
            "POST /flows": self._create_object,
            "GET /flows/ID": self._read_object,
            "POST /flow_runs": self._create_flow_run,
            "GET /flow_runs/ID": self._read_object,
            "PATCH /flow_runs/ID": self._update_object,
            "PATCH /flow_runs/ID/labels": self._add_labels,
            "POST /flow_runs/ID/set_state": self._set_state,
            "POST /flow_runs/ID/input": self._add_input,
            "POST /flow_runs/ID/input/filter": self._find_inputs,
            "POST /flow_runs/filter": lambda *_: [],
            "POST /task_runs": self._create_object,
            "POST /task_runs/filter": lambda *_: [],
            "POST /artifacts": self._create_object,
            "PATCH /artifacts/ID": self._update_object,
            "POST /v2/concurrency_limits/increment-with-lease": lambda *_: {
                "lease_id": str(uuid4()),
                "limits": [],
            },
        }

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        path = request.url.path.removeprefix("/api").rstrip("/")
        route = self._routes.get(f"{request.method} {_ID.sub('ID', path)}")
        object_id = "".join(_ID.findall(path))
        with self._lock:
            if not route or (object_id and object_id not in self._objects):
                return httpx.Response(404, json={"detail": "A test has no Prefect server to ask for this."})
            result = route(object_id, json.loads(request.content or "null"))
            return result if isinstance(result, httpx.Response) else httpx.Response(201, json=result)

    def _create_object(self, _: str, fields: Json) -> Json:
        created = {name: value for name, value in fields.items() if value is not None} | {"id": str(uuid4())}
        self._objects[created["id"]] = created
        return created

    def _read_object(self, object_id: str, _: None) -> Json:
        return self._objects[object_id]

    def _update_object(self, object_id: str, fields: Json) -> None:
        self._objects[object_id] |= fields

    def _create_flow_run(self, _: str, fields: Json) -> Json:
        run = self._create_object(
            _, fields | {"run_count": 0, "labels": {}, "expected_start_time": _format_now()}
        )
        self._enter_state(run, fields["state"])
        return run

    def _add_labels(self, run_id: str, labels: Json) -> None:
        self._objects[run_id]["labels"] |= labels

    def _set_state(self, run_id: str, request: Json) -> Json:
        """Accept every state, but retry a failed run as the server does. A test does not wait for that."""
        run, state = self._objects[run_id], request["state"]
        may_retry = run["run_count"] <= (run["empirical_policy"]["retries"] or 0)
        if state["type"] == "FAILED" and may_retry and run["run_count"] and not request["force"]:
            self._enter_state(run, state | {"type": "SCHEDULED", "name": "AwaitingRetry"})
            return {"status": "REJECT", "state": run["state"], "details": {"type": "reject_details"}}
        self._enter_state(run, state)
        return {"status": "ACCEPT", "state": run["state"], "details": {"type": "accept_details"}}

    def _enter_state(self, run: Json, state: Json) -> None:
        details = state["state_details"] | {"flow_run_id": run["id"]}
        if parent_task := run.get("parent_task_run_id"):
            details["task_run_id"] = parent_task
        run["state"] = state | {"id": str(uuid4()), "timestamp": _format_now(), "state_details": details}
        run["state_type"], run["state_name"] = state["type"], state["name"]
        if state["type"] == "RUNNING":
            run["run_count"] += 1
            run.setdefault("start_time", _format_now())

    def _add_input(self, run_id: str, fields: Json) -> httpx.Response | None:
        inputs = self._inputs.setdefault(run_id, {})
        if fields["key"] in inputs:
            return httpx.Response(409, json={"detail": "This key is taken."})
        inputs[fields["key"]] = fields | {"flow_run_id": run_id}
        return None

    def _find_inputs(self, run_id: str, query: Json) -> list[Json]:
        inputs = self._inputs.get(run_id, {})
        keys = inputs.keys() - query["exclude_keys"]
        return [inputs[key] for key in sorted(keys) if key.startswith(query["prefix"])][: query["limit"]]


def _format_now() -> str:
    return datetime.now(UTC).isoformat()
