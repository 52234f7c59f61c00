"""The database on a full disk, and with invalid statements."""

import sqlite3
from contextlib import closing

import pytest

from scenewise.storage import database as database_module
from scenewise.storage.database import MAX_UNSAVED, Database


def insert_row(database, number):
    return database.write([("INSERT INTO outbox VALUES (?, 0, ?)", (number, bytes(600)))])


def read_numbers(database):
    return [number for (number,) in database.read("SELECT number FROM outbox ORDER BY 1")]


def test_a_full_queue_keeps_its_rows_and_reports_the_dropped_writes(tmp_path, caplog):
    with closing(Database(tmp_path)) as database:
        database.read("PRAGMA max_page_count = 1")
        assert not any(insert_row(database, number) for number in range(MAX_UNSAVED + 10))
        assert "full" in database.error_message and "being lost" in database.error_message
        assert caplog.text.count("new events are being lost") == 1
        database.write([("DELETE FROM outbox WHERE number = 0", ())])
        database.read("PRAGMA max_page_count = 1000000")
    assert "10 writes were lost" in caplog.text and not database.error_message
    with closing(Database(tmp_path)) as database:
        assert read_numbers(database) == list(range(1, MAX_UNSAVED))


def test_queued_rows_are_saved_as_far_as_they_fit(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(database_module, "RETRY_SECONDS", 0)
    with closing(Database(tmp_path)) as database:
        [(page_count,)] = database.read("PRAGMA max_page_count = 1")
        for number in range(100):
            insert_row(database, number)
        database.read(f"PRAGMA max_page_count = {page_count + 50}")
        assert not database.write([])
        numbers = read_numbers(database)
        assert len(numbers) > 10 and numbers == list(range(len(numbers)))
    assert f"{100 - len(numbers)} database writes are lost at shutdown" in caplog.text


@pytest.mark.parametrize(
    "query",
    [
        "SELECT nmber FROM outbox",
        "SELECT 1 FROM outbx",
        "SELEC 1",
        "INSERT INTO outbox (nmber) VALUES (5)",
        "INSERT INTO outbox VALUES (1, 0, '')",
    ],
)
def test_an_invalid_statement_leaves_the_database_in_use(tmp_path, query, caplog):
    with closing(Database(tmp_path)) as database:
        insert_row(database, 1)
        assert not database.write([("DELETE FROM facts", ()), (query, ())])
        assert "invalid database write" in caplog.text
        assert insert_row(database, 2) and not database.error_message
        with pytest.raises(sqlite3.Error):
            database.read(query)
        assert read_numbers(database) == [1, 2]
    assert not list(tmp_path.glob("*.damaged-*"))


def test_a_corrupt_column_name_in_the_file_is_repaired(tmp_path):
    with closing(Database(tmp_path)) as database:
        insert_row(database, 1)
    path = tmp_path / "events.db"
    path.write_bytes(path.read_bytes().replace(b"outbox (number", b"outbox (nxmber"))
    with closing(Database(tmp_path)) as database:
        assert read_numbers(database) == [1]
    assert len(list(tmp_path.glob("*.damaged-*"))) == 1
