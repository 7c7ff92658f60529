"""Running the calls of a `step.map` on a Dask cluster. This package needs the extra `dask`.

A worker runs the step's function, and returns its outputs, rejects, counts and warnings. The run's own
process commits them, under its own locks. So a call whose worker is lost can simply start again.
"""

from importlib.util import find_spec

from subjob.errors import UsageError, format_install_hint

if not find_spec("distributed"):
    raise UsageError(
        "dask_address is set, so Dask is needed here and on the cluster.",
        format_install_hint("dask"),
        id="extra.not_installed",
        parameter="dask_address",
    )
