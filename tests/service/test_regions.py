"""Region states in the running service."""

import json
import shutil

import pytest

from scenewise.config.areas import Region
from scenewise.config.settings import load_settings
from scenewise.core.errors import InputError
from scenewise.service.region_reporter import RegionReporter
from scenewise.storage.region_states import FILE_NAME, StoredRegions, open_region_file
from support import STORED_FIXTURES
from support.gate_camera import REGION, write_gate_videos
from support.gate_scene import GateScene
from support.in_process_service import get_stored_messages, run_in_process
from support.servers import wait_until


def teach_state(service, state):
    wait_until(lambda: service.latest_result)
    return service.run_command("set_region_state", "test", region="gate", state=state)["Gate"]


def test_states_survive_a_restart_and_a_change_is_published(tmp_path, broker):
    videos, inbox, state = write_gate_videos(tmp_path), broker.subscribe(), tmp_path / "state"
    settings = {"repeat": True, "regions": [REGION | {"notify_state": "open", "notify_minutes": 0}]}
    with run_in_process(state, source=videos["open"], **settings) as service:
        assert teach_state(service, "OPEN")["untaught"] == ["closed"]
        with pytest.raises(InputError, match="only open, closed"):
            teach_state(service, "ajar")
    with run_in_process(state, source=videos["closed"], **settings) as service:
        assert teach_state(service, "closed")["untaught"] == []
    with run_in_process(state, source=videos["open"], broker=broker.url, **settings) as service:
        wait_until(lambda: get_stored_messages(service, "change"))
        change = json.loads(wait_until(lambda: inbox.get_payloads("changes"))[-1])
        assert (change["area"], change["label"], change["notify"]) == ("Gate", "open", True)
        assert (state / change["picture"]).exists()
        assert service.run_command("regions", "test")["Gate"]["state"] == "open"
        service.run_command("configure", "test", changes={"regions": []})
    assert json.loads((state / "regions.json").read_text()) == {"format": 2, "regions": []}


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_file_recognises_its_states_also_after_it_is_rewritten(tmp_path, version):
    shutil.copy(STORED_FIXTURES / f"regions-format-{version}.json", tmp_path / FILE_NAME)
    region = Region(name="Gate", points=REGION["points"], states=("open", "closed"))
    file, scene = open_region_file(tmp_path), GateScene()
    for state in ("open", "closed"):
        reporter = RegionReporter(region, *file.load().regions, 200)
        for time in range(0, 10, 2):
            reporter.monitor.update(frame := scene.render(time, state == "open"), list)
        assert [event.text for event in reporter.collect_events(frame, 210)] == [f"Gate is {state}"]
        reporter.monitor.set_state(state, frame)
        file.save(StoredRegions([reporter.serialise()]))
    assert len(file.load().regions[0].examples) == 4


def test_a_lasting_state_notifies_once_also_across_a_restart():
    region = Region(
        name="Gate", points=REGION["points"], states=("open", "closed"), notify_state="open"
    )
    reporter, frame = RegionReporter(region, None, 0), GateScene().render(0, 1)

    def collect_events(now):
        return [(event.text, event.notify) for event in reporter.collect_events(frame, now)]

    for now, state, expected in [
        (0, "closed", []),
        (10, "open", [("Gate is open", False)]),
        (300, None, []),
        (609, "open", []),
        (610, "open", [("Gate has been open for 10 min", True)]),
        (2000, "open", []),
    ]:
        reporter = RegionReporter(region, reporter.serialise(), now)
        reporter.monitor.state = state
        assert collect_events(now) == expected
    reporter.monitor.state, reporter.monitor.is_unrecognised = None, True
    assert [len(collect_events(now)) for now in (3000, 4000, 30_000)] == [1, 0, 1]


@pytest.mark.parametrize(
    ("lines", "error"),
    [
        ('States = "Open, Closed"\nnotify_state = "open"\nnotify_minutes = "5"', None),
        ('states = ["open", "Open"]', "2 to 6 different"),
        ('states = ["open", "Unknown"]', "cannot be named"),
        ('states = ["open", "closed"]\nnotify_state = "ajar"', "one of open, closed"),
    ],
)
def test_the_settings_file(tmp_path, lines, error):
    path = tmp_path / "scenewise.toml"
    path.write_text(f'[[regions]]\nname = "gate"\npoints = {REGION["points"]}\n{lines}\n')
    if error:
        with pytest.raises(InputError, match=error):
            load_settings(path, {})
    else:
        [region] = load_settings(path, {}).regions
        assert (region.states, region.notify_state, region.notify_minutes) == (
            ("Open", "Closed"),
            "Open",
            5,
        )
