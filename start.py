"""Set this checkout up, then run `subjob` or the tests. It needs only Python and pip.

python3 start.py demo      any `subjob` command works in place of `demo`
python3 start.py test      further arguments go to pytest
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent


def find_uv() -> str:
    """The uv on PATH, or else a private copy in .uv/."""
    private = ROOT / ".uv"
    search_path = os.pathsep.join([os.environ.get("PATH", ""), str(private / "bin")])
    if not shutil.which("uv", path=search_path):
        subprocess.run(
            [sys.executable, "-m", "pip", "install", "-q", "--target", str(private), "uv"], check=True
        )
    return shutil.which("uv", path=search_path) or sys.exit("pip could not install uv.")


def main(arguments: list[str]) -> int:
    uv = find_uv()
    environment = os.environ | {"UV": uv}  # the packaging tests build with it
    environment.pop("VIRTUAL_ENV", None)
    run = [uv, "run", "--quiet", "--frozen", "--project", str(ROOT)]
    if not (ROOT / ".venv").exists():
        print("Installing into .venv, which takes a minute the first time.", file=sys.stderr)
    if arguments[:1] != ["test"]:
        extras = ["--extra=convert"] if arguments[:1] == ["convert"] else []
        return subprocess.call([*run, "--no-dev", *extras, "subjob", *arguments], env=environment)
    run.append("--all-extras")
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # or each process that a test starts compiles Subjob
    options = arguments[1:]
    # Named tests start only the servers that they use, and need no worker processes.
    if not any(option.startswith("tests/") for option in options):
        if code := subprocess.call([*run, "python", "-m", "tests.support.programs"], cwd=ROOT):
            return code
        workers = min((os.cpu_count() or 1) + 1, 4)  # one more than the cores, because tests wait for servers
        options = [f"--numprocesses={workers}", "--dist=worksteal", *options]
    return subprocess.call([*run, "pytest", *options], cwd=ROOT, env=environment)


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(17)
