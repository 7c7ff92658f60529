"""The `subjob` command. Each subcommand is imported only when it is asked for."""

import gc
import os
import sys
import traceback
from typing import NoReturn

from subjob.errors import Code, SubjobError, UsageError

_COMMANDS = {
    "demo": "Run Customer 360 on sample data, with no server and no set-up.",
    "init": "Start a project: a directory with a context, a job, its test and its schedules.",
    "convert": "Convert a Hop or Talend project to Python jobs.",
    "context": "Save, show, check and delete contexts: one per environment.",
    "run": "Run a flow, or list them.",
    "runs": "List the recent runs, or show one run's steps and how to resume it.",
    "serve": "Run the UI, the deployments and their schedules on this machine.",
    "prepare": "Create the work pool and the alerting automations on a Prefect server.",
    "show": "Print a file's first rows, its columns and their types.",
    "schema": "Print the YAML schema of a file or a table.",
    "cursors": "Show how far the incremental loads have read, or reset one.",
    "explain": "Say why a customer has their tier, or why they are missing.",
    "forget": "Erase a customer, and keep them out from now on.",
}


def main() -> NoReturn:
    try:
        code = _dispatch_command(sys.argv[1:])
    except SubjobError as error:
        code = _print_failure(error.code, f"Error: {error}" + (f"\nError id: {error.id}" if error.id else ""))
    except KeyboardInterrupt:
        code = _print_failure(Code.CANCELLED, "Stopped.")
    except BrokenPipeError:  # `subjob show … | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        code = Code.SUCCESS
    except Exception:
        code = _print_failure(Code.UNEXPECTED, traceback.format_exc())
    gc.freeze()  # otherwise the garbage collector visits every object at exit
    sys.exit(int(code))


def _dispatch_command(arguments: list[str]) -> int:
    from cyclopts import App, CycloptsError

    app = App(name="subjob", help="Batch jobs as Prefect flows.", result_action="return_value")
    for order, (name, summary) in enumerate(_COMMANDS.items()):
        app.command(f"subjob.cli.{name}:{name}", name=name, help=summary, sort_key=order)
    try:
        code = app(arguments, print_error=False, exit_on_error=False)
    except CycloptsError as error:
        usage_error = UsageError(str(error), id="command.invalid_arguments")
        if arguments[:1] == ["run"]:
            from subjob.cli.running.unattended import alert_if_unattended

            alert_if_unattended(arguments[1:], usage_error)
        raise usage_error from None
    return code if isinstance(code, int) else Code.SUCCESS


def _print_failure(code: int, message: str) -> int:
    from subjob.configuration.masking import mask, register_command_line_secrets

    register_command_line_secrets(sys.argv)  # a usage error may quote the command line
    print(mask(message), file=sys.stderr)
    return code
