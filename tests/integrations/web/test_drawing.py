"""Drawing areas, in a real browser."""

from playwright.sync_api import expect

from support.web_client import (
    DESKTOP,
    HOSTILE_NAME,
    PHONE,
    ROAD_ZONE,
    WebCamera,
    approximate_points,
    click_button,
    get_screen_point,
    open_tab,
)


def test_drawing_with_a_mouse_and_a_keyboard(browser, camera):
    def drag(start, end):
        page.mouse.move(*get_screen_point(page, *start))
        page.mouse.down()
        page.mouse.move(*get_screen_point(page, *end), steps=3)
        page.mouse.up()
        expect(page.locator(".handle.current")).to_have_count(1)

    def get_saved_areas(area_type):
        click_button(page, "Save")
        expect(page.get_by_role("heading", name="Add")).to_be_visible()
        return camera.get("settings")[area_type][-1]

    with open_tab(browser, **DESKTOP) as page:
        page.goto(f"{camera.url}#zones")
        click_button(page, "Add line")
        for end in ((0.3, 0.8), (0.7, 0.8), (0.5, 0.5)):  # a line takes no third
            page.mouse.click(*get_screen_point(page, *end))
        click_button(page, "Swap in and out")
        page.get_by_label("Name").fill("Gate")
        page.get_by_text("More options").click()
        page.get_by_label("vehicle").check()
        line = {
            "name": "Gate",
            "points": approximate_points([(0.7, 0.8), (0.3, 0.8)]),
            "labels": ["vehicle"],
        }
        assert get_saved_areas("lines") == line

        click_button(page, "Add privacy mask")
        for corner in ((0.015, 0.015), (0.3, 0.015), (0.3, 0.2), (0.6, 0.6)):
            page.mouse.click(*get_screen_point(page, *corner))
        click_button(page, "Remove corner")
        assert get_saved_areas("masks")["points"][0] == [0, 0]
        page.locator(".entry", has_text="Privacy mask").first.click()
        drag((0.15, 0.1), (0.1, 0.15))
        drag((0.3, 0.2), (0.4, 0.1))
        assert get_saved_areas("masks")["points"] == approximate_points(
            [(0, 0), (0.3, 0), (0.4, 0.1), (0.1, 0.15)]
        )

        click_button(page, "Add zone")
        click_button(page, "Start with a rectangle")
        for _ in range(5):
            page.keyboard.press("ArrowLeft")
        page.get_by_label("Name").fill(HOSTILE_NAME)
        page.get_by_text("More options").click()
        page.get_by_label("Least seconds").fill("2.5")
        click_button(page, "Save")
        expect(page.locator(".outcome")).to_contain_text("2 are named")
        page.get_by_label("Name").fill("Porch")
        porch = get_saved_areas("zones")
        assert (porch["points"][0], porch["seconds"]) == ([0.25, 0.3], 2.5)

        for name in ("Porch", "Gate", "Privacy mask"):
            page.locator(".entry", has_text=name).first.click()
            click_button(page, "Delete")
            page.get_by_role("dialog").get_by_role("button", name="Delete").click()
        expect(page.locator(".entry:not([aria-label])")).to_have_count(1)
        left = camera.get("settings")
        assert (left["zones"], left["lines"], left["masks"]) == ([ROAD_ZONE], [], [])


def test_a_shape_by_the_keyboard_alone_after_one_click(browser, camera):
    with open_tab(browser, **DESKTOP) as page:
        page.goto(f"{camera.url}#zones")
        click_button(page, "Add zone")
        expect(page.get_by_text("when their feet")).to_be_visible()
        page.mouse.click(*get_screen_point(page, 0.3, 0.3))
        for key in ("ArrowUp", "ArrowUp", "Enter", "Enter", "Enter", "ArrowLeft"):
            page.keyboard.press(key)
        page.get_by_label("Name").fill("Beds")
        page.get_by_text("More options").click()
        page.get_by_label("animal").check()
        click_button(page, "Save")
        expect(page.locator(".entry", has_text="Beds")).to_be_visible()
        points = approximate_points([(0.3, 0.28), (0.4, 0.28), (0.4, 0.38), (0.34, 0.33)])
        beds = camera.get("settings")["zones"][-1]
        assert beds == {"name": "Beds", "points": points, "labels": ["animal"]}
        camera.call_api("POST", "areas/zones", {"old": beds})


def test_a_small_mask_is_stored_once_despite_a_lost_response(browser, camera):
    with open_tab(browser, **PHONE) as page:
        page.goto(f"{camera.url}#zones")
        click_button(page, "Add privacy mask")
        x, y = get_screen_point(page, 0.1, 0.8)
        for across, down in ((0, 0), (22, 0), (22, 14), (0, 14)):
            page.touchscreen.tap(x + across, y + down)
        expect(page.locator("button.handle")).to_have_count(4)
        page.route("**/api/areas/*", lambda route: (route.fetch(), route.abort()), times=1)
        click_button(page, "Save")
        expect(page.locator(".outcome")).to_contain_text("does not answer")
        click_button(page, "Save")
        expect(page.get_by_role("heading", name="Add")).to_be_visible()
        [mask] = camera.get("settings")["masks"]
        camera.call_api("PATCH", "settings", {"masks": []})
        assert mask["points"] == approximate_points(
            [(0.1, 0.8), (0.161, 0.8), (0.161, 0.852), (0.1, 0.852)]
        )


def test_a_finger_drags_a_corner_and_an_edit_by_hand_survives(browser, tmp_path, visitors_video):
    with (
        WebCamera(tmp_path, source=visitors_video, repeat=True, ignore=[ROAD_ZONE]) as camera,
        open_tab(browser, **PHONE) as page,
    ):
        page.goto(f"{camera.url}#zones")
        page.locator(".entry").first.tap()
        with camera.config.open("a") as config:
            config.write("\n[[ignore]]\npoints = [[0, 0], [1, 0], [1, 0.1]]  # the sky\n")
        touch = page.context.new_cdp_session(page)
        for phase, point in (("Start", (1, 0.7)), ("Move", (0.8, 0.8)), ("Move", (0.6, 0.9))):
            finger = dict(zip("xy", get_screen_point(page, *point), strict=True))
            touch.send(
                "Input.dispatchTouchEvent", {"type": f"touch{phase}", "touchPoints": [finger]}
            )
        touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
        click_button(page, "Save")
        expect(page.locator(".entry:not([aria-label])")).to_have_count(2)
        assert camera.get("settings")["ignore"][0]["points"][2:3] == approximate_points(
            [(0.6, 0.9)]
        )
        assert "# the sky" in camera.config.read_text()
