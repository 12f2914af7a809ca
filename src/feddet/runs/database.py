"""The run's SQLite file. A transaction's commit is what makes a thing have happened."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager

from feddet.errors import FeddetError
from feddet.runs.directory import RunDirectory

_TABLES = """
CREATE TABLE members (
    name TEXT PRIMARY KEY,
    role TEXT NOT NULL,
    local INTEGER NOT NULL,  -- made by `feddet init`, and not by an invitation
    revoked INTEGER NOT NULL DEFAULT 0,
    examples INTEGER NOT NULL DEFAULT 0,  -- 0 until an invited site first says hello
    class_boxes TEXT NOT NULL DEFAULT '[]'
);
CREATE TABLE certificates (sha256 TEXT PRIMARY KEY, name TEXT NOT NULL);
CREATE TABLE invitations (
    name TEXT PRIMARY KEY,
    secret_sha256 TEXT NOT NULL UNIQUE,
    expires_at REAL NOT NULL,
    certificate_pem TEXT  -- once it has been used
);
CREATE TABLE rounds (
    number INTEGER PRIMARY KEY,
    sha256 TEXT,  -- of its checkpoint, once it is committed
    seconds REAL NOT NULL,
    bytes_up INTEGER NOT NULL,
    bytes_down INTEGER NOT NULL,
    map50_95 REAL,  -- of `scores`, to rank by; NULL if they are of other images than the best's
    scores TEXT,
    carried_sha256 TEXT  -- of the server's moments and residual, if it has any
);
CREATE TABLE updates (
    round INTEGER NOT NULL,
    client TEXT NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (round, client)
);
CREATE TABLE budgets (  -- read only under differential privacy, and absent from format 1
    client TEXT PRIMARY KEY,
    releases INTEGER NOT NULL,
    epsilon REAL NOT NULL,
    used_up INTEGER NOT NULL,
    round INTEGER NOT NULL
);
CREATE INDEX updates_by_client ON updates (client, round);
CREATE INDEX rounds_by_score ON rounds (map50_95);
"""
_FAULTS_OF_THE_MACHINE = ("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_BUSY", "SQLITE_READONLY")


@contextmanager
def connect(run: RunDirectory, *, create: bool = False) -> Iterator[sqlite3.Connection]:
    uri = f"{run.database.absolute().as_uri()}?mode={'rwc' if create else 'rw'}"
    try:
        with closing(sqlite3.connect(uri, uri=True, timeout=30)) as connection:
            # A rollback journal, unlike a write-ahead log, lets a read-only copy be opened.
            connection.execute("PRAGMA journal_mode = TRUNCATE")
            connection.execute("PRAGMA synchronous = FULL")
            if create:
                connection.executescript(f"BEGIN; {_TABLES} COMMIT;")
            yield connection
    except sqlite3.DatabaseError as error:
        advice = (
            "No committed round is lost: put that right, and start again"
            if getattr(error, "sqlite_errorname", "").startswith(_FAULTS_OF_THE_MACHINE)
            else "Restore it from a backup; or delete it, and start a new run with model.weights "
            f"set to a file in {run.checkpoints}"
        )
        raise FeddetError(f"{run.database}: {error}. {advice}") from error


def check(connection: sqlite3.Connection) -> None:
    """Find damage now, and not in some later round that first reads the page."""
    if connection.execute("PRAGMA integrity_check(1)").fetchone() != ("ok",):
        raise sqlite3.DatabaseError("the file is damaged")
