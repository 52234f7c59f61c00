"""The tables of events.db, and the migrations from its earlier formats."""

import sqlite3
from contextlib import closing

FORMAT = 3
TABLES = {
    "facts": "(name TEXT PRIMARY KEY, value) WITHOUT ROWID",
    "outbox": "(number INTEGER PRIMARY KEY, at REAL, body BLOB)",
    "open": "(id TEXT, body BLOB)",  # each open event's last message; too few for an index
    "events": "(number INTEGER PRIMARY KEY, id TEXT UNIQUE, start REAL, label TEXT, body BLOB, "
    "kind TEXT)",
    # An index of the zones that each event entered, and of the lines that it crossed.
    "places": "(place TEXT, start REAL, number INTEGER, label TEXT, kind TEXT, name TEXT, "
    "PRIMARY KEY (place, start, number)) WITHOUT ROWID",
    "lines": "(number INTEGER PRIMARY KEY, body BLOB)",
    "crossings": "(line INTEGER, day TEXT, forward INTEGER, backward INTEGER, "
    "PRIMARY KEY (line, day)) WITHOUT ROWID",
    # The newest single crossings. `day` is the row of `crossings` that includes each one.
    "crossing_log": "(number INTEGER PRIMARY KEY, line INTEGER, day TEXT, is_forward INTEGER, "
    "time REAL, boot INTEGER)",
}
INDEXES = {"by_start": "(start)", "by_label": "(label, start)", "by_kind": "(kind, start)"}

# `kind` and `places` have yet to be filled in from the bodies of the events up to this number.
MARK_UNINDEXED = "REPLACE INTO facts SELECT 'unindexed', ifnull(max(number), 0) FROM events"


def _build_create_statements(tables: list[str], indexes: list[str]) -> list[str]:
    return [
        *(f"CREATE TABLE {name} {TABLES[name]}" for name in tables),
        *(f"CREATE INDEX {name} ON events {INDEXES[name]}" for name in indexes),
        f"PRAGMA user_version = {FORMAT}",
    ]


CREATE_STATEMENTS = _build_create_statements(list(TABLES), list(INDEXES))
MIGRATIONS = {  # from each earlier format to FORMAT
    1: [
        "DROP TABLE visits",
        "ALTER TABLE events ADD COLUMN kind TEXT",
        *_build_create_statements(["places", "lines", "crossings", "crossing_log"], ["by_kind"]),
        MARK_UNINDEXED,
    ],
    2: _build_create_statements(["crossing_log"], []),
}


def is_current(connection: sqlite3.Connection) -> bool:
    """Return whether `connection` has the tables, columns and unique indexes of FORMAT."""
    with closing(sqlite3.connect(":memory:")) as reference:
        reference.executescript("; ".join(CREATE_STATEMENTS))
        return all(
            connection.execute(query, (table,)).fetchall()
            == reference.execute(query, (table,)).fetchall()
            for table in TABLES
            for query in (
                "SELECT * FROM pragma_table_info(?)",
                'SELECT name FROM pragma_index_list(?) WHERE "unique" ORDER BY name',
            )
        )
