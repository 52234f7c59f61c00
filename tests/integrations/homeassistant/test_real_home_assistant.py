"""Discovery and the blueprint, in a real Home Assistant: `make test-home-assistant`."""

import json
import re
import time
from types import SimpleNamespace
from urllib.error import HTTPError

import pytest
from paho.mqtt.publish import multiple

from scenewise.mqtt.publisher import LATE_SECONDS
from support import parcel_scenes, synthetic_video
from support.door_camera import GATE, PORCH, DoorCamera, publish, write_pair_video
from support.gate_camera import REGION, write_gate_videos
from support.home_assistant import HomeAssistant, Phone
from support.servers import HOST, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture
def house(tmp_path, broker):
    with HomeAssistant(tmp_path / "home", broker) as home, Phone(home) as phone:
        with DoorCamera(tmp_path, broker) as door:
            house = SimpleNamespace(home=home, phone=phone, door=door, broker=broker)
            house.entities = lambda: home.get_entities(door.name)
            house.state = lambda name: house.entities().get(name, {}).get("state")
            house.notify = lambda name, alerts, **more: home.add_automation(
                name, alerts=house.entities()[alerts]["entity_id"], phone=phone.device, **more
            )
            wait_until_shown(house)
            yield house
        assert "Traceback" not in door.log
        ours = r"(WARNING|ERROR).*\[homeassistant\.(components|helpers)\..*"
        complaints = [found[0] for found in re.finditer(ours, home.log)]
        staged = "MQTT server|Connection|invalid authentication|elsewhere"
        assert [line for line in complaints if not re.search(staged, line)] == []


def wait_until_shown(house):
    wait_until(lambda: (house.state("Occupancy"), house.state("Alerts")) == ("off", "on"))


def messages(house):
    return [notification["message"] for notification in house.phone]


def is_quiet(house, count):
    """Return whether `house` receives no notification after the first `count`."""
    wait_until(lambda: len(house.phone) >= count)
    time.sleep(5)
    return len(house.phone) == count


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    return write_pair_video(tmp_path_factory.mktemp("videos") / "pair.mp4")


@pytest.fixture(scope="module")
def loiterer(tmp_path_factory):
    def act(image, time):
        synthetic_video.draw_crossing_walker(image, min(time, 4), 1)

    return synthetic_video.write_video(
        tmp_path_factory.mktemp("videos") / "wait.mp4", synthetic_video.render_images(act, 60)
    )


def test_the_camera_appears_and_its_sensors_follow_the_scene(house, loiterer):
    area_prefixes = [
        area_prefix + label
        for area_prefix in ("", "porch ")
        for label in ("", "person ", "vehicle ")
    ]
    assert {name.lower() for name in house.entities()} == {
        *(
            area_prefix + message_type
            for area_prefix in area_prefixes
            for message_type in ("occupancy", "count")
        ),
        *("alert", "porch alert", "gate crossing", "gate in", "gate out", "alerts", "learning"),
        *("latest picture", "notification picture", "last command", "camera", "camera problem"),
        *("view", "armed", "snooze", "schedule", "arming", "porch parked", "porch parked count"),
        *("frame rate", "cpu", "memory", "free disk", "temperature", "model version"),
    }
    house.door.start_video(loiterer)
    expected = {
        "Porch person occupancy": "on", "Porch count": "1", "Person count": "1", "Gate in": "1",
        "Gate out": "0", "Vehicle occupancy": "off", "Camera": "ok", "Camera problem": "off",
    }  # fmt: skip
    wait_until(lambda: {name: house.state(name) for name in expected} == expected)
    entities = house.entities()
    assert entities["Porch alert"]["attributes"]["event_type"] == "person"
    assert float(entities["Memory"]["state"]) > 10
    image = house.home.fetch(entities["Latest picture"]["attributes"]["entity_picture"])
    assert image.startswith(b"\xff\xd8")
    time.sleep(3)
    assert house.home.fetch(entities["View"]["attributes"]["entity_picture"]).startswith(
        b"\xff\xd8"
    )

    house.door.configure(source=None)  # the camera drops, with a person in view
    wait_until(lambda: house.state("Porch occupancy") == "off")
    house.door.start_video(loiterer)
    wait_until(lambda: (house.state("Porch occupancy"), house.state("Gate in")) == ("on", "2"))
    house.door.kill()
    wait_until(lambda: house.state("Porch occupancy") == "unavailable")
    turned_on = house.home.watch_state(entities["Porch occupancy"]["entity_id"], to="on")
    house.door.start()
    wait_until_shown(house)
    assert not turned_on()
    reset = [found["Gate in"]["attributes"]["last_reset"] for found in (entities, house.entities())]
    assert house.state("Gate in") == "2" and reset[0] == reset[1]


def test_the_switches_reach_the_camera(house):
    for name, key, value in (("Alerts", "alerts", False), ("Learning", "frozen", True)):
        switch = {"entity_id": house.entities()[name]["entity_id"]}
        house.home.request_json("/api/services/switch/turn_off", switch)
        wait_until(lambda name=name: house.state(name) == "off")
        assert house.door.send_command("health")[key] is value
    house.home.request_json("/api/services/switch/turn_on", switch)
    wait_until(lambda: house.door.send_command("health")["frozen"] is False)
    assert house.state("Last command") == "learning done"


def test_arming_is_set_from_home_assistant_and_holds_notifications_back(house, walk_video):
    def call(service, name, **data):
        entity = {"entity_id": house.entities()[name]["entity_id"]}
        house.home.request_json(f"/api/services/{service}", entity | data)

    house.notify("all", "Alert")
    call("switch/turn_on", "Snooze")
    wait_until(lambda: (house.state("Arming"), house.state("Snooze")) == ("snoozed", "on"))
    call("switch/turn_off", "Armed")
    wait_until(lambda: (house.state("Arming"), house.state("Snooze")) == ("disarmed", "off"))
    house.door.play_video(walk_video)
    call("switch/turn_on", "Armed")
    day = time.strftime("%A", time.localtime(time.time() + 3 * 86400))
    call("text/set_value", "Schedule", value=f"{day} 8:00 - 9:00")
    wait_until(lambda: house.state("Arming") == "outside schedule")
    assert house.state("Schedule") == f"{day[:3].lower()} 08:00-09:00"
    call("text/set_value", "Schedule", value="")
    wait_until(lambda: (house.state("Arming"), house.state("Schedule")) == ("armed", ""))
    house.door.play_video(walk_video)
    assert is_quiet(house, 1)


def build_alert_messages(event, slot):
    alert = {"id": event, "key": event, "slot": slot, "camera": "door", "event_type": "person"}
    alert |= {"label": "person", "kind": "person", "place": None, "direction": None}
    return [
        ("scenewise/door/ha/picture/about", json.dumps({"id": event})),
        ("scenewise/door/ha/picture", event),
        ("scenewise/door/ha/alert/camera", json.dumps({**alert, "url": f"http://door/#{event}"})),
    ]


def test_a_notification_opens_its_event_gets_the_best_picture_and_cools_down(house):
    house.notify("all", "Alert", cool_down=0.2)
    began = time.monotonic()
    for number in range(9):
        multiple(build_alert_messages(str(number), number), HOST, house.broker.port)
        time.sleep(0.3)
    for event in ("1", "7"):  # the second raised no notification
        publish(house.broker, "scenewise/door/ha/picture/about", {"id": event})
        publish(house.broker, "scenewise/door/ha/picture", "best")
        publish(house.broker, "scenewise/door/ha/picture/about", {"id": event, "slot": 20})
        time.sleep(0.5)
    assert is_quiet(house, 5)
    (best,), first = house.phone.silent, house.phone[1]
    assert best["data"]["importance"] == "low" and "channel" not in first["data"]
    assert first["data"]["url"] == first["data"]["clickAction"] == "http://door/#1"
    assert (best["message"], best["data"]["tag"]) == (first["message"], first["data"]["tag"])
    assert (house.phone.fetch_image(first), house.phone.fetch_image(best)) == (b"1", b"best")

    time.sleep(max(0, began + 17 - time.monotonic()))
    for event in ("late", "too soon"):
        multiple(build_alert_messages(event, 30), HOST, house.broker.port)
        time.sleep(0.3)
    assert is_quiet(house, 6) and house.phone[5]["data"]["tag"] == "late"


def test_two_people_at_once_get_one_notification_each_with_their_own_pictures(house, pair):
    house.notify("porch", "Porch alert")
    house.notify("vehicles", "Alert", only_labels=["Vehicle"])
    never = [{"condition": "template", "value_template": "{{ false }}"}]
    house.notify("never", "Alert", only_if=never)
    inbox = house.broker.subscribe()
    house.door.play_video(pair)
    assert is_quiet(house, 2)
    assert messages(house) == ["Person entered porch"] * 2

    sent, event = {}, None  # each event's pictures
    for message in inbox:
        if message.topic.endswith("/ha/picture/about"):
            event = json.loads(message.payload)["id"]
        elif message.topic.endswith("/ha/picture"):
            sent.setdefault(event, []).append(message.payload)
    assert len(sent) == 2 and not set.intersection(*map(set, sent.values()))
    for notification in house.phone:
        event = notification["data"]["actions"][0]["action"].split("/")[-1]
        assert house.phone.fetch_image(notification) in sent.pop(event)
    with pytest.raises(HTTPError, match="401"):
        house.home.fetch(house.phone[0]["data"]["image"], is_logged_in=False)


def test_pictures_that_arrive_in_one_burst_are_never_swapped_and_the_files_are_reused(house):
    house.notify("all", "Alert", cool_down=0)
    burst = [one for n in range(12) for one in build_alert_messages(f"event-{n}", n % 6)]
    for done in (6, 12):
        multiple(burst[3 * done - 18 : 3 * done], HOST, house.broker.port)
        wait_until(lambda done=done: len(house.phone) == done)
        shown = [one for one in house.phone[-6:] if "image" in one["data"]]
        assert shown
        for one in shown:
            assert house.phone.fetch_image(one).decode() == one["data"]["tag"]
    assert len(list(house.home.media.rglob("*.jpg"))) <= 6


def test_a_wrong_media_directory_omits_only_the_image(house, walk_video):
    house.notify("all", "Alert", media_folder=str(house.home.directory / "elsewhere"))
    house.door.play_video(walk_video)
    assert wait_until(lambda: messages(house)) == ["Person seen"]


def test_the_button_teaches_the_camera_or_says_why_not(house, walk_video, tmp_path):
    def act(image, time):
        synthetic_video.draw_sprite(image, synthetic_video.get_van_sprite(), 120 * time - 200)

    van = synthetic_video.write_video(tmp_path / "van.mp4", synthetic_video.render_images(act, 6))
    house.notify("all", "Alert")
    house.notify("gate", "Gate crossing", only_labels=["animal"])  # it must not respond too
    house.door.play_video(van)
    assert is_quiet(house, 1) and messages(house) == ["Vehicle seen"]
    assert house.phone.fetch_image(house.phone[0]).startswith(b"\xff\xd8")
    house.phone.tap(house.phone[0])
    wait_until(lambda: house.state("Last command") == "teach done")
    assert house.door.log.count("command from MQTT: teach") == 1
    house.door.start_video(van)
    wait_until(lambda: house.state("Camera") == "ok")
    wait_until(lambda: house.state("Camera") == "offline")
    assert is_quiet(house, 1)  # that van is nothing now

    house.door.play_video(walk_video)
    house.phone.tap(wait_until(lambda: house.phone[1:])[0])
    wait_until(lambda: len(house.phone) == 3)
    assert re.match("door did not learn from that: .*looks like a person", messages(house)[2])
    house.door.stop()
    house.phone.tap(house.phone[1])
    wait_until(lambda: len(house.phone) == 4)
    assert messages(house)[3] == "door did not learn from that: it gave no answer."


def test_a_taught_label_is_discovered_automatically(house, walk_video):
    inbox, label = house.broker.subscribe(), "почтальон '📦' 1/2"
    house.door.play_video(walk_video)
    house.door.send_command("teach", label=label, events=[wait_until(inbox.get_events)[0]["id"]])
    wait_until(lambda: house.state(f"Porch {label} count") == "0")
    house.notify("post", "Porch alert", only_labels=[label.upper()])
    house.door.start_video(walk_video)
    wait_until(lambda: house.state(f"Porch {label} occupancy") == "on")
    wait_until(lambda: house.state("Porch person occupancy") == "on")
    assert wait_until(lambda: messages(house)) == [f"П{label[1:]} entered porch"]


def test_names_stay_text_in_any_script(house, walk_video):
    names = ["玄関", "裏庭", "007", "a/b #+ {{ 7*7 }} \\ \"'"]
    house.door.stop()
    house.door.name = "1e3"
    house.door.start(
        name="1e3", zones=[{**PORCH, "name": name} for name in names],
        lines=[{**GATE, "name": "玄関"}],
    )  # fmt: skip
    wait_until_shown(house)
    shown = [name[0].upper() + name[1:] for name in names]
    for number, name in enumerate(shown):
        house.notify(f"zone{number}", f"{name} alert")
    house.notify("line", "玄関 crossing")
    house.door.start_video(walk_video)
    wait_until(lambda: [house.state(f"{name} person count") for name in shown] == ["1"] * 4)
    assert is_quiet(house, 5)
    expected = ["Person crossed 玄関 (in)", *(f"Person entered {name}" for name in names)]
    assert sorted(messages(house)) == sorted(expected)
    assert {notification["title"] for notification in house.phone} == {"Camera 1e3"}


def test_removed_zones_disappear_whoever_was_running(house):
    def list_area_names():
        return {name.split()[0] for name in house.entities()} & {"One", "Two", "Three", "Four"}

    zones = [{**PORCH, "name": name} for name in ("one", "two", "three", "four")]
    house.door.configure(zones=zones)
    wait_until(lambda: len(list_area_names()) == 4)
    house.door.configure(zones=zones[1:])
    wait_until(lambda: list_area_names() == {"Two", "Three", "Four"})
    house.door.stop()
    house.door.start(zones=zones[2:])
    wait_until(lambda: list_area_names() == {"Three", "Four"})

    house.home.stop()
    house.door.configure(zones=zones[3:])
    house.home.start()
    wait_until_shown(house)
    registered = "{{ integration_entities('mqtt') | select('search', 'one|two|three') | list }}"
    wait_until(lambda: house.home.render(registered) == "[]" and list_area_names() == {"Four"})
    house.door.configure(home_assistant=False)
    wait_until(lambda: not house.entities())


def test_after_an_outage_state_is_republished_and_missed_alerts_are_summarised(house, walk_video):
    house.notify("porch", "Porch alert")
    house.door.play_video(walk_video)
    assert is_quiet(house, 1)
    turned_on = house.home.watch_state(house.entities()["Occupancy"]["entity_id"], to="on")
    house.broker.stop()
    # it loses its retained messages
    next(house.door.directory.parent.glob("mosquitto.db")).unlink()
    wait_until(lambda: house.state("Occupancy") == "unavailable")
    house.door.play_video(walk_video)
    house.door.play_video(walk_video)
    house.door.kill()
    house.door.start()
    time.sleep(LATE_SECONDS)
    house.broker.start()
    wait_until_shown(house)
    assert is_quiet(house, 2) and not turned_on()
    assert re.fullmatch(r"Missed by door at porch between .*: person \(2\)\.", messages(house)[1])

    house.home.stop()
    house.door.play_video(walk_video)
    publish(house.broker, "homeassistant/device/scenewise-door/config", "", retain=True)
    house.home.start()
    wait_until_shown(house)
    assert is_quiet(house, 3)
    assert messages(house)[2].endswith("person (1).")


def test_a_parcel_sets_its_sensor_and_notifies(house, tmp_path):
    house.door.configure(zones=[{"name": "porch", "points": parcel_scenes.POINTS, "parcels": True}])
    wait_until(lambda: house.state("Porch parcel") == "off")
    house.notify("parcels", "Alert")
    house.door.start_video(parcel_scenes.write_delivery_video(tmp_path / "delivery.mp4"))
    wait_until(lambda: house.state("Porch parcel") == "on")
    wait_until(lambda: house.state("Porch parcels waiting") == "1")
    wait_until(lambda: any("A parcel was left at porch" in text for text in messages(house)))
    house.door.start_video(parcel_scenes.write_collection_video(tmp_path / "collection.mp4"))
    wait_until(lambda: house.state("Porch parcel") == "off")


def test_a_region_has_a_sensor_and_notifies_when_its_state_lasts(house, tmp_path):
    region = REGION | {"name": "Side gate", "notify_state": "open", "notify_minutes": 0.02}
    house.door.configure(regions=[region], repeat=True)
    wait_until(lambda: house.state("Side gate") == "unknown")
    house.notify("gate", "Alert")
    house.door.start_video(write_gate_videos(tmp_path)["open"])
    wait_until(lambda: house.state("Camera") == "ok")
    house.door.send_command("set_region_state", region="side gate", state="open")
    wait_until(lambda: house.state("Side gate") == "open" and len(house.phone))
    assert messages(house)[0] == "Side gate has been open for 0.02 min"
    assert house.phone.fetch_image(house.phone[0]).startswith(b"\xff\xd8")
