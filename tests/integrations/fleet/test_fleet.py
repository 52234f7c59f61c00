"""Tests real services on Mosquitto, under the ACL that `provision` writes."""

import shutil
import subprocess
import sys
import threading
from pathlib import Path

import msgspec
import onnxruntime
import pytest
import scenewise_models
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from hypothesis import given
from hypothesis import strategies as st

from scenewise.config.toml_reader import read_config_values
from scenewise.core.errors import InputError
from scenewise.integrations.fleet import agent, tasks
from scenewise.integrations.fleet.encryption import (
    decrypt_order,
    encode_fleet_key,
    encrypt_order,
    generate_key_pair,
    has_valid_signature,
)
from scenewise.integrations.fleet.protocol import OrderResult, Task, get_camera_topic
from scenewise.integrations.fleet.state import FleetState
from scenewise.integrations.homeassistant.ids import get_discovery_topic
from scenewise_trainer.fleet.keys import load_owner_key
from scenewise_trainer.fleet.push import split_into_waves
from scenewise_trainer.fleet.session import Session
from scenewise_trainer.fleet.site import get_owner_url
from support.fleet import FleetSite, run_trainer
from support.servers import HOST, TIMEOUT_SECONDS, find_free_port, wait_until

HOSTS = ("dock", "front-dor", "yard")
MODELS = Path(scenewise_models.__file__).parent


@pytest.fixture
def site(tmp_path):
    with FleetSite(tmp_path, ["dock", "Front Dör", "yard"]) as site:
        yield site


def open_session(site, account=None):
    if not account:
        return Session(get_owner_url(site.files, None))
    password = read_config_values(site.files / "logins.toml")["accounts"][account]
    return Session(site.broker.url.replace("//", f"//{account}:{password}@"))


def start_cameras(site, *hosts):
    services = [site.start(host) for host in hosts]
    with open_session(site) as session:
        for name in (service.settings.name for service in services):
            assert session.wait_until(
                lambda name=name: (c := session.cameras.get(name)) and c.report and c.is_online,
                TIMEOUT_SECONDS,
            )
    return services


def read_retained(site, pattern, account=None):
    messages = {}
    with open_session(site, account) as session:
        session.subscribe(pattern, messages.__setitem__)
    return messages


def test_a_push_reaches_all_and_an_offline_camera_catches_up_in_order(site, capsys):
    dock, door, _ = start_cameras(site, *HOSTS)
    site.stop("yard")
    wait_until(lambda: site.read_status(capsys)["yard"]["state"] == "offline")
    site.run_fleet_command("push", "--set", "labels=person", "--set", "media_days=2", "--first", 1)
    site.run_fleet_command("push", "--set", "media_days=3", "--set", "web_password=hunter2hunter2")
    assert (dock.settings.labels, door.settings.media_days) == (("person",), 3)
    assert site.read_status(capsys)["yard"]["pushes_waiting"] == 2
    [waiting] = read_retained(site, "scenewise-fleet/cameras/+/orders").values()
    assert not any(
        b"hunter2" in o.ciphertext for o in msgspec.json.decode(waiting, type=list[agent.Order])
    )

    site.start("yard")
    wait_until(lambda: site.read_status(capsys)["yard"]["pushes_waiting"] == 0)
    for host in HOSTS:
        stored = read_config_values(site.get_config_path(host))
        assert (stored["labels"], stored["media_days"]) == (["person"], 3)
    with pytest.raises(InputError, match="down: "):  # none has a source
        site.run_fleet_command("status")
    table = capsys.readouterr().out
    assert "Front Dör" in table and dock.get_health()["version"] in table and "3 online" in table


def test_a_retired_camera_can_be_removed(site, capsys):
    start_cameras(site, "dock", "yard")
    with pytest.raises(InputError, match="still online"):
        site.run_fleet_command("remove", "yard")
    site.stop("yard")
    wait_until(lambda: site.read_status(capsys)["yard"]["state"] == "offline")
    site.run_fleet_command("remove", "yard")
    assert site.read_status(capsys)["yard"]["state"] == "never seen"  # it is still in the table


def test_a_push_stops_at_the_first_failure(site, walk_video, caplog, capsys):
    services = start_cameras(site, *HOSTS)
    for host in ("front-dor", "yard"):  # "dock", the second camera in the rollout, lacks the file
        shutil.copy(walk_video, site.directory / host / "walk.mp4")
    with pytest.raises(InputError, match=r"stopped at the first failure; taken by Front Dör$"):
        site.run_fleet_command("push", "--set", "source=walk.mp4", "--first", 1)
    assert [bool(service.settings.source) for service in services] == [False, True, False]
    assert "dock: " in caplog.text
    assert "walk.mp4" in site.read_status(capsys)["dock"]["push_problem"]
    assert not read_retained(site, "scenewise-fleet/cameras/+/orders")


def test_a_first_camera_that_dies_after_a_push_stops_it(site):
    _, yard = start_cameras(site, "dock", "yard")

    def stop_after_push():
        wait_until(lambda: read_config_values(site.get_config_path("dock")).get("frozen"))
        wait_until(lambda: FleetState.open(site.directory / "dock").results[-1].problem == "")
        wait_until(
            lambda: (
                b'"serial":0'
                not in read_retained(site, get_camera_topic("dock", "report")).popitem()[1]
            )
        )
        site.stop("dock")

    (stop_thread := threading.Thread(target=stop_after_push)).start()
    with pytest.raises(InputError, match="first failure"):
        site.run_fleet_command(
            "push", "--set", "frozen=true", "--first", 1, "--soak", TIMEOUT_SECONDS
        )
    stop_thread.join()
    assert not yard.settings.frozen


@pytest.mark.parametrize("change", ["broker=mqtt://{}:{}", "broker_password=wrong", "broker="])
def test_a_setting_that_loses_the_broker_is_undone(site, change, monkeypatch, caplog):
    [dock] = start_cameras(site, "dock")
    before, text = dock.settings, site.get_config_path("dock").read_text()
    monkeypatch.setattr(tasks, "BROKER_TIMEOUT_SECONDS", 2)
    with pytest.raises(InputError, match="taken by no camera"):
        site.run_fleet_command(
            "push", "--set", change.format(HOST, find_free_port()), "--set", "frozen=true"
        )
    assert "dock: undone, as it lost the broker" in caplog.text
    assert (dock.settings, site.get_config_path("dock").read_text()) == (before, text)


def test_cameras_move_to_another_broker_with_their_own_logins(site):
    [dock] = start_cameras(site, "dock")
    other = site.enter_context(site.create_broker("other"))
    site.run_fleet_command("push", "dock", "--set", f"broker={other.url}")
    wait_until(lambda: read_config_values(site.get_config_path("dock"))["broker"] == other.url)
    with Session(get_owner_url(site.files, other.url)) as session:
        assert session.wait_until(lambda: session.cameras["dock"].is_online, TIMEOUT_SECONDS)
    assert dock.settings.broker_user == "camera-dock"


def test_only_new_orders_that_the_owner_signed_for_this_camera_are_taken(site):
    dock, _ = start_cameras(site, "dock", "yard")
    owner, task = load_owner_key(site.key), Task("settings", {"frozen": True})
    with open_session(site) as session:
        camera = session.cameras["dock"]
        dock_identity, yard_identity = (
            camera.report.identity,
            session.cameras["yard"].report.identity,
        )

        def send_orders(*orders):
            session.publish_retained(
                {get_camera_topic("dock", "orders"): msgspec.json.encode(orders)}
            )
            assert session.wait_until(
                lambda: camera.report.find_result(orders[-1].serial), TIMEOUT_SECONDS
            )
            return camera.report.find_result(orders[-1].serial).problem

        session.publish_retained({get_camera_topic("dock", "orders"): b"\xff[{"})
        for order in (
            encrypt_order(task, None, 2**70, "dock", dock_identity, Ed25519PrivateKey.generate()),
            encrypt_order(task, None, 7, "yard", yard_identity, owner),
            encrypt_order(task, None, 8, "dock", yard_identity, owner),
            msgspec.structs.replace(
                encrypt_order(task, None, 1, "dock", dock_identity, owner), serial=9
            ),
        ):
            assert send_orders(order) == agent.UNSIGNED
        assert not dock.settings.frozen
        assert send_orders(old := encrypt_order(task, None, 1, "dock", dock_identity, owner)) == ""
        dock.run_command("configure", "a test", changes={"frozen": False})
        site.stop("dock")
        dock = site.start("dock")
        assert "cannot be pushed" in send_orders(
            old,
            encrypt_order(Task("settings", {"name": "x"}), None, 2, "dock", dock_identity, owner),
        )
        assert not dock.settings.frozen


def test_a_starter_is_checked_and_used_and_models_are_pulled(site, tmp_path, caplog):
    [dock] = start_cameras(site, "dock")
    starter = Path(shutil.copytree(MODELS, tmp_path / "starter"))
    network = starter / "generalist.onnx"
    network.write_bytes(network.read_bytes()[:100_000])
    with pytest.raises(InputError):
        site.run_fleet_command("push", "--starter", starter)
    before = dock.run_command("model", "a test")
    network.write_bytes((MODELS / network.name).read_bytes() + b"\x32\x05newer")  # a doc string
    site.run_fleet_command("push", "dock", "--starter", starter)
    assert dock.run_command("model", "a test") != before
    assert not read_retained(site, "scenewise-fleet/starters/#")

    site.run_fleet_command("pull", "dock", "--out", tmp_path / "models")
    assert (tmp_path / "models/dock.onnx").read_bytes() == (
        dock.state_directory / "model.onnx"
    ).read_bytes()
    assert onnxruntime.InferenceSession(tmp_path / "models/dock.onnx").get_outputs()


def test_the_access_list_confines_each_account(site):
    own_topics = ["scenewise/Front Dör/events", get_camera_topic("Front Dör", "report")]
    foreign_topics = [
        "scenewise/dock/command",
        get_camera_topic("dock", "orders"),
        "scenewise-fleet/starters/a",
    ]
    discovery = [get_discovery_topic("Front Dör"), get_discovery_topic("dock")]
    for account in ("camera-front-dor", "scenewise-reader", "scenewise-home"):
        with open_session(site, account) as session:
            topics = (
                own_topics + foreign_topics + (discovery if account != "scenewise-home" else [])
            )
            session.publish_retained(dict.fromkeys(topics, account.encode()))
    assert read_retained(site, "#") == {
        **dict.fromkeys(own_topics, b"camera-front-dor"),
        "scenewise/dock/command": b"scenewise-home",
    }
    assert list(read_retained(site, "homeassistant/#", "scenewise-home")) == discovery[:1]
    assert set(read_retained(site, "scenewise/+/+", "scenewise-reader")) == {
        own_topics[0],
        foreign_topics[0],
    }
    assert not read_retained(site, "scenewise/dock/#", "camera-front-dor")


def test_invalid_arguments_raise_input_errors(site, tmp_path):
    for arguments, message in [
        (("status",), "down: Front Dör, dock, yard"),
        (("status", "--broker", f"mqtt://{HOST}:{find_free_port()}"), "cannot be reached"),
        (("push",), "either settings"),
        (("push", "--set", "lables=person"), "did you mean 'labels'"),
        (("push", "--set", "rate=fast"), "rate: expected a whole number"),
        (("push", "--set", "preset=paper"), "cannot be pushed"),
        (("push", "--starter", tmp_path), "holds no starter model"),
    ]:
        with pytest.raises(InputError, match=message):
            site.run_fleet_command(*arguments)
    with pytest.raises(InputError, match="refused us: Not authorized"):
        run_trainer("fleet", "status", "--broker", site.broker.url)
    start_cameras(site, "dock")
    run_trainer("fleet", "key", "--key", tmp_path / "other.key")
    with pytest.raises(InputError, match="dock: not set up with this fleet_key"):
        site.run_fleet_command(
            "push", "dock", "--set", "frozen=true", "--key", tmp_path / "other.key"
        )
    with pytest.raises(InputError, match="no camera is called 'gate'"):
        site.run_fleet_command("status", "D*", "gate")


def test_the_service_imports_no_cryptography_and_the_commands_no_torch(site):
    state = site.directory / "dock"
    state.mkdir()
    shutil.copy(site.files / "cameras/dock.toml", site.get_config_path("dock"))
    script = f"""
import sys, time
from scenewise.integrations.fleet import attach_fleet
from scenewise.service.factory import open_service
from scenewise.config.paths import load_service_settings
settings = load_service_settings(None, {{"state": {str(state)!r}}})
with open_service(settings) as service, attach_fleet(service):
    service.mqtt_client.start()
    input()
assert "cryptography" not in sys.modules
import scenewise_trainer.fleet.provision, scenewise_trainer.fleet.push, scenewise_trainer.fleet.pull
assert not {{"torch", "yaml", "matplotlib"}} & sys.modules.keys()
"""
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE) as service:
        wait_until(lambda: read_retained(site, get_camera_topic("dock", "report")))
        service.communicate(b"\n")
    assert service.returncode == 0


def test_the_state_of_format_1_opens_and_a_newer_one_is_refused(tmp_path):
    stored = '{"secret":"AQ==","identity":"Ag==","serial":5,"answers":[{"serial":5}],"format":1}'
    (tmp_path / ".fleet.json").write_text(stored)
    assert FleetState.open(tmp_path) == FleetState(b"\1", b"\2", 5, (OrderResult(5),))
    (tmp_path / ".fleet.json").write_text('{"format":2}')
    with pytest.raises(InputError, match="newer Scenewise"):
        FleetState.open(tmp_path)
    (tmp_path / ".fleet.json").write_text(stored[:30])
    assert len(FleetState.open(tmp_path).identity) == 32
    assert (tmp_path / ".fleet.json").stat().st_mode & 0o077 == 0


@given(st.dictionaries(st.text(), st.text()), st.text(), st.integers(0, 10_000))
def test_an_order_round_trips_and_any_bit_flip_invalidates_it(settings, name, bit):
    owner, (secret, identity) = Ed25519PrivateKey.generate(), generate_key_pair()
    order = encrypt_order(task := Task("settings", settings), None, 1, name, identity, owner)
    assert (
        has_valid_signature(order, name, identity, encode_fleet_key(owner))
        and decrypt_order(order, secret) == task
    )
    altered = bytearray(order.ciphertext)
    altered[bit // 8 % len(altered)] ^= 1 << bit % 8
    order = msgspec.structs.replace(order, ciphertext=bytes(altered))
    assert not has_valid_signature(order, name, identity, encode_fleet_key(owner))


@given(st.integers(0, 1000), st.integers(1, 5))
def test_waves_start_small_and_leave_no_camera_out(count, first):
    groups = list(split_into_waves(range(count), first))
    assert [camera for group in groups for camera in group] == list(range(count))
    assert all(len(group) <= max(first, min(group[0], 25)) for group in groups)
