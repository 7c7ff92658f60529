import os
import secrets
import shlex
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, timedelta
from pathlib import Path
from shutil import which
from typing import Annotated

from cyclopts import Parameter

from subjob.customer360.demo.logistics import SampleApi
from subjob.errors import FIRST_ERROR_CODE, Code, UsageError, suggest_name

DEFAULT_DIRECTORY = Path("subjob-demo")
_MARKER_FILE = ".subjob-demo"  # shows that the demo may replace the directory's files
_COMMANDS = ["explain", "forget", "run"]


def demo(
    *command: Annotated[str, Parameter(allow_leading_hyphen=True)],
    directory: Annotated[Path, Parameter(name="--dir")] = DEFAULT_DIRECTORY,
) -> int:
    """Run Customer 360 on sample data, with no server and no set-up.

    Args:
        command: Instead, run this `explain`, `forget` or `run` command on the demo's data.
        directory: Where the demo keeps its databases and files.
    """
    if command:
        return _run_command(directory, command)
    _prepare_directory(directory)
    print(f"Building a shop in {directory}, and scoring its customers for yesterday and today.", flush=True)

    from subjob.server.selection import prepare_server

    prepare_server()  # it starts while the rest is imported
    with _use_demo_keys(directory):
        code = _run_two_days(directory)
    if code >= FIRST_ERROR_CODE:
        return code
    print(_format_suggestions(directory))
    return Code.SUCCESS


def _run_command(directory: Path, command: tuple[str, ...]) -> int:
    if command[0] not in _COMMANDS:
        raise UsageError(
            f"`subjob demo` doesn't take {command[0]}.",
            suggest_name(command[0], [*_COMMANDS, "--dir"]),
            id="command.not_found",
        )
    if not (directory / _MARKER_FILE).exists():
        raise UsageError(
            f"There is no demo in {directory}.",
            f"Run `{_format_demo_command(directory)}` first.",
            id="demo.not_found",
            path=directory,
        )
    with _use_demo_keys(directory):
        return subprocess.run([sys.executable, "-m", "subjob", *command, "--context=none"]).returncode


def _prepare_directory(directory: Path) -> None:
    remedy = "Name another directory with --dir."
    try:
        directory.mkdir(parents=True, exist_ok=True)
        names = {path.name for path in directory.iterdir()}
        demo_names = {"pos.db", "warehouse.db", "members.csv", "members_cut_short.csv", "output"}
        if _MARKER_FILE not in names and (conflicts := names & demo_names):
            path = directory / min(conflicts)
            raise UsageError(f"The demo would replace {path}.", remedy, id="file.exists", path=path)
        (directory / _MARKER_FILE).touch()
    except OSError as error:
        cause = f"The demo can't write in {directory}: {error.strerror}."
        raise UsageError(cause, remedy, id="file.unwritable", path=directory) from None


@contextmanager
def _use_demo_keys(directory: Path) -> Iterator[None]:
    """Serve the sample API, and replace the environment's keys with the demo's."""
    from subjob.configuration.keys import IDLE_VARIABLE
    from subjob.customer360.demo.shop import build_url

    with SampleApi(token=secrets.token_hex()).serve_in_thread() as api:
        for name in list(os.environ):
            if name.upper().startswith("SUBJOB_") and name != IDLE_VARIABLE:
                del os.environ[name]
        os.environ |= {
            "SUBJOB_CONNECTION__POS": str(build_url(directory, "pos")),
            "SUBJOB_CONNECTION__WAREHOUSE": str(build_url(directory, "warehouse")),
            "SUBJOB_INPUT_FILE_PATH": str(directory / "members.csv"),
            "SUBJOB_OUTPUT_DIR": str(directory / "output"),
            "SUBJOB_API_BASE_URL": api.url,
            "SUBJOB_API_TOKEN": api.token or "",
            "SUBJOB_LOG_LEVEL": "ERROR",
        }
        yield


def _run_two_days(directory: Path) -> int:
    from subjob.cli.run import run_job
    from subjob.control.monitoring.logs import set_log_level
    from subjob.customer360.demo import shop
    from subjob.flows.customer_360 import customer_360

    shop.build_shop(directory)
    with set_log_level("ERROR"):
        customer_360(business_date=date.today() - timedelta(days=1), context="none")
    shop.simulate_day(directory)
    return run_job(customer_360, {"workbook": True}, "none")


def _format_demo_command(directory: Path) -> str:
    """Return the command as the user must type it: the program may not be on their PATH."""
    program = Path(sys.argv[0])
    if program.name == "__main__.py":
        arguments = [sys.executable, "-m", "subjob"]
    else:
        path = which("subjob")
        # `uv run` and similar tools put the program on the PATH of this process alone.
        is_on_path = path and program.samefile(path) and "UV_RUN_RECURSION_DEPTH" not in os.environ
        arguments = ["subjob" if is_on_path else min(os.path.relpath(program), str(program), key=len)]
    options = [] if directory == DEFAULT_DIRECTORY else ["--dir", str(directory)]
    return shlex.join([*arguments, "demo", *options])


def _format_suggestions(directory: Path) -> str:
    truncated_file = shlex.quote(f"input_file_path={directory / 'members_cut_short.csv'}")
    dry_run = "run customer-360 --dry-run --context_param"
    suggestions = {
        "Why is a customer BRONZE?": "explain C002",
        "Why is one missing?": "explain cuong.le@badmail",
        "What if the bonus began at 8 million?": f"{dry_run} rules.ltv_threshold=8000000",
        "What if today were a promotion day?": f"{dry_run} promotion_days={date.today()}",
        "What if the members file were cut short?": f"run customer-360 --context_param {truncated_file}",
        "Erase a customer permanently": "forget C001 --yes",
    }
    prefix = _format_demo_command(directory)
    lines = (f"  # {title}\n  {prefix} {command}" for title, command in suggestions.items())
    return "\n".join(["", "Open the workbook above, then try:", *lines])
