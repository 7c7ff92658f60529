"""Alerting about a `subjob run` that fails before it has a job. Under cron, nobody sees its error."""

import os
import sys
from argparse import ArgumentParser
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path


def alert_if_unattended(arguments: Sequence[str], error: Exception) -> None:
    """`arguments` follow `subjob run`. They are parsed leniently, because they may be the error."""
    if os.isatty(0):
        return
    from subjob.configuration.masking import register_command_line_secrets
    from subjob.control.execution.launch import Launch
    from subjob.control.monitoring.orphans import report_start_failures

    parser = ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--context", "--environment", "-e", nargs="?")
    parser.add_argument(
        "--context_param", "--context-param", nargs="?", action="append", const="", default=[]
    )
    options, other_arguments = parser.parse_known_args(arguments)
    if "--resume" in other_arguments:  # its run has already had an alert
        return
    register_command_line_secrets(sys.argv)  # the error may quote the command line
    launch = Launch({"context": options.context, "dry_run": "--dry-run" in other_arguments})
    pairs = (text.partition("=") for text in options.context_param)
    launch.overrides = {key.strip(): value for key, equals, value in pairs if equals}
    flow = next(iter(other_arguments), "-")
    with (
        suppress(type(error)),
        report_start_failures("subjob-run" if flow.startswith("-") else Path(flow).name, launch),
    ):
        raise error
