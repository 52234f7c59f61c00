"""`scenewise events`."""

import csv
import json
import subprocess
from contextlib import closing

from scenewise.config.areas import Line
from scenewise.config.settings import Settings
from scenewise.storage.events import EventStore, StoredEvent
from support.commands import BIN_DIRECTORY, run_expecting_error, run_successfully

MIDNIGHT = 1798815600  # began 2027-01-02 in Tokyo
KERB = Line(name="=Kerb", points=((0, 0.5), (1, 0.5)))


def test_events_and_daily_counts_are_listed_while_the_store_is_in_use(tmp_path):
    def run_events(*flags):
        return run_successfully("events", "--state", tmp_path, *flags)

    (tmp_path / "scenewise.toml").write_text("time_zone = 'Asia/Tokyo'")
    assert "holds no events" in run_expecting_error("events", "--state", tmp_path)
    with closing(EventStore(tmp_path)) as store:
        store.add(
            StoredEvent(f"p{n}", MIDNIGHT + n - 1500, "person", "person") for n in range(2500)
        )
        crossed = ((KERB.name, "in"),)
        van = StoredEvent(
            "v", MIDNIGHT + 0.5, "van", "vehicle", 0.9, 4.5, zones=("Tür, vorn",), crossed=crossed
        )
        store.add([van])
        store.set_kept(van, True)
        store.line_counts.apply_settings(Settings(lines=(KERB,), time_zone="Asia/Tokyo"))
        for unix_time in (MIDNIGHT - 1, MIDNIGHT, MIDNIGHT + 1):
            store.line_counts.add(crossed, unix_time)

        *table, hint = sorted(run_events().splitlines(), key=lambda line: "There are" in line)
        assert len(table) == 51 and table[1].startswith("p2499 ") and "--limit" in hint
        rows = list(csv.DictReader(run_events("--format", "csv").splitlines()))
        assert len({row["id"] for row in rows}) == len(rows) == 2501
        [row] = (row for row in rows if row["kept"] == "yes")
        assert (row["zones"], row["crossed"]) == ("Tür, vorn", "'=Kerb (in)")
        filters = (
            "--label",
            "VAN",
            "--kind",
            "Vehicle",
            "--zone",
            "TÜR, VORN",
            "--line",
            "=kerb",
            "--kept",
        )
        assert json.loads(run_events(*filters, "--since", "2027-01-02", "--format", "json")) == [
            {
                **{
                    "id": "v",
                    "start": "2027-01-02T00:00:00+09:00",
                    "duration": 4.5,
                    "label": "van",
                },
                **{"kind": "vehicle", "score": 0.9, "zones": ["Tür, vorn"], "armed": True},
                **{"crossed": [{"line": "=Kerb", "direction": "in"}], "kept": True},
            }
        ]
        assert json.loads(run_events("--until", "2020-01-01", "--format", "json")) == []
        assert [
            line.split() for line in run_events("--daily", "--since", "2027-01-02").splitlines()[1:]
        ] == [
            ["2027-01-02", "person", "events", "1000"],
            ["2027-01-02", "van", "events", "1"],
            ["2027-01-02", "=Kerb", "in", "2"],
            ["2027-01-02", "=Kerb", "out", "0"],
        ]
    assert "is not a time" in run_expecting_error("events", "--state", tmp_path, "--since", "soon")
    piped = f"{BIN_DIRECTORY}/scenewise events --state {tmp_path} --format csv | head -1"
    assert subprocess.run(piped, shell=True, capture_output=True).stderr == b""
