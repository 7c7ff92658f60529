"""Finding the test servers' programs. Run as a script, it installs the missing ones or says how."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

DEBIAN_PACKAGES = {
    "mariadbd": "mariadb-server",
    "mariadb-install-db": "mariadb-server",
    "firebird": "firebird3.0-server",
    "isql-fb": "firebird3.0-utils",
    "initdb": "postgresql",
    "postgres": "postgresql",
    "pgbouncer": "pgbouncer",
    "slapd": "slapd",
    "sshd": "openssh-server",
    "chromium": "chromium",
    "chromedriver": "chromium-driver",
}
INSTALL_HINT = """The tests need MariaDB, PostgreSQL, PgBouncer, Firebird 3, OpenLDAP, sshd and Chromium.
Run one of:
  sudo apt-get install mariadb-server postgresql pgbouncer firebird3.0-server slapd openssh-server \\
    chromium-driver
  sudo dnf install mariadb-server postgresql-server pgbouncer firebird openldap-servers openssh-server \\
    chromium chromedriver
  brew install mariadb postgresql pgbouncer openldap chromium chromedriver  # Firebird: firebirdsql.org"""


def _find_executable(name):
    # Debian keeps both servers off an ordinary user's PATH.
    directories = [
        *sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True),
        "/usr/sbin",
        "/usr/libexec",
    ]
    return shutil.which(name, path=os.pathsep.join([os.environ["PATH"], *map(str, directories)]))


def find_program(name):
    if path := _find_executable(name):
        return path
    raise FileNotFoundError(f"{name} was not found. {INSTALL_HINT}")


def install_missing():
    missing = sorted({package for name, package in DEBIAN_PACKAGES.items() if not _find_executable(name)})
    if not missing:
        return
    if os.geteuid() != 0 or not shutil.which("apt-get"):
        sys.exit(INSTALL_HINT)
    environment = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
    subprocess.run(["apt-get", "update", "-qq"], check=True)
    install = ["apt-get", "install", "-y", "-qq", "--no-install-recommends", *missing]
    subprocess.run(install, check=True, env=environment)


if __name__ == "__main__":
    install_missing()
