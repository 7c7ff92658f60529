"""Whether a MySQL or MariaDB server receives its rows by replication."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from subjob.databases.engines.mysql.session_settings import MysqlSession
from subjob.errors import ServiceError, TransientError, UsageError


def is_replica(db: MysqlSession, databases: Collection[str]) -> bool:
    """Whether replication can change rows in these databases without firing this server's triggers."""
    is_mariadb = db.product == "MariaDB"
    if is_mariadb and db.execute("SELECT @@slave_run_triggers_for_rbr = 'ENFORCE'").scalar():
        return False
    commands = ["ALL SLAVES STATUS"] if is_mariadb else ["REPLICA STATUS", "SLAVE STATUS"]
    channels = _fetch_status(db, *commands)
    if channels is None:  # these indicators need no privileges
        running = db.fetch_all("SHOW GLOBAL STATUS LIKE 'Slaves_running'")
        return any(int(count) for _, count in running) or bool(db.execute("SELECT @@read_only + 0").scalar())
    primaries = {
        channel.get("source_server_id", channel.get("master_server_id"))
        for channel in channels
        if any(_is_replicated(channel, database) for database in databases)
    }
    if not primaries:
        return False
    # Where two servers replicate each other, the triggers are on both, and the changes arrive with the rows.
    replicas = _fetch_status(db, "SLAVE HOSTS", "REPLICAS") or []
    return bool(primaries - {replica["server_id"] for replica in replicas})


def _is_replicated(channel: Mapping[str, Any], database: str) -> bool:
    included, ignored = (channel[f"replicate_{name}_db"] for name in ("do", "ignore"))
    return database in included.split(",") if included else database not in ignored.split(",")


def _fetch_status(db: MysqlSession, *commands: str) -> list[dict[str, Any]] | None:
    """Run the first SHOW command that the server supports. Return None if access is denied."""
    try:
        for command in commands:
            with suppress(UsageError):
                rows = db.execute(f"SHOW {command}").mappings()
                return [{name.lower(): value for name, value in row.items()} for row in rows]
    except TransientError:
        raise
    except ServiceError:
        pass
    return None
