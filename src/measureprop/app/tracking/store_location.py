"""Where the MLflow store is: a database in the results folder, or a server."""

import os
import re
import socket
import sqlite3
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

import requests
import sqlalchemy

from measureprop.utils.checks import InputError

CONNECT_TIMEOUT_SECONDS = 5
DATABASE_PORTS = {"postgresql": 5432, "mysql": 3306, "mssql": 1433}


class StoreError(InputError):
    """The MLflow store can't be reached, read or written."""


def to_uri(database: Path) -> str:
    """Return a database file's URI, with characters such as ? and % quoted."""
    return sqlalchemy.URL.create("sqlite", database=database.as_posix()).render_as_string()


def to_database_path(uri: str) -> Path | None:
    """Return the store's file, if it is a SQLite database."""
    if not uri.startswith("sqlite:///"):
        return None
    return Path(sqlalchemy.make_url(uri).database or "")


def mask_passwords(text: str) -> str:
    """Mask the passwords of any addresses in the text, so that it can be shown and stored."""
    text = re.sub(r"(://[^:/@\s]*):\S*@", r"\1:***@", text)
    return re.sub(r"(?i)\b(password|pwd|token)=[^&;\s]+", r"\1=***", text)


def read_tracking_uri() -> str | None:
    """Return MLFLOW_TRACKING_URI, after moving any login in it to MLflow's own variables."""
    uri = os.environ.get("MLFLOW_TRACKING_URI")
    login = re.fullmatch(r"(https?://)([^:/@]*):(.*)@(.*)", uri or "")
    if login:
        scheme, user, password, server = login.groups()
        uri = scheme + server
        os.environ.update(
            MLFLOW_TRACKING_URI=uri,
            MLFLOW_TRACKING_USERNAME=unquote(user),
            MLFLOW_TRACKING_PASSWORD=unquote(password),
        )
    return uri


def check_reachable(uri: str) -> None:
    """Raise at once if a server doesn't answer. MLflow would retry silently for minutes."""
    address = urlsplit(uri)
    default_port = DATABASE_PORTS.get(address.scheme.partition("+")[0])
    try:
        if address.scheme in ("http", "https"):
            with suppress(requests.exceptions.SSLError):  # MLflow has its own TLS settings.
                requests.get(f"{uri.rstrip('/')}/health", timeout=CONNECT_TIMEOUT_SECONDS)
        elif default_port and address.hostname:
            server = (address.hostname, address.port or default_port)
            socket.create_connection(server, CONNECT_TIMEOUT_SECONDS).close()
    except OSError as error:
        raise StoreError(
            f"The MLflow store {mask_passwords(uri)} doesn't answer. Start it, or unset "
            "MLFLOW_TRACKING_URI to record in results_dir."
        ) from error


def set_aside_if_unfinished(database: Path) -> None:
    """Rename a database whose creation was interrupted, as MLflow can't finish it."""
    if not database.exists():
        return
    with closing(sqlite3.connect(database)) as connection:
        tables = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
        filled = tables & {"experiments", "runs"}
        is_finished = any(connection.execute(f"SELECT 1 FROM {t}").fetchone() for t in filled)
    if not is_finished:
        database.replace(f"{database}.unfinished")


def update_artifact_paths(database: Path, experiment: str, artifacts: str) -> None:
    """Update MLflow's absolute artifact addresses after the folder was moved or copied."""
    with closing(sqlite3.connect(database, timeout=60)) as connection, connection:
        names = {"id": experiment, "new": artifacts}
        (names["old"],) = connection.execute(
            "SELECT artifact_location FROM experiments WHERE experiment_id = :id", names
        ).fetchone()
        if names["old"] == artifacts or not re.fullmatch("file:.*/artifacts", names["old"]):
            return
        update = "UPDATE experiments SET artifact_location = :new WHERE experiment_id = :id"
        connection.execute(update, names)
        connection.execute(
            "UPDATE runs SET artifact_uri = :new || substr(artifact_uri, length(:old) + 1) "
            "WHERE instr(artifact_uri, :old || '/') = 1",
            names,
        )
