"""The page in a real browser: the robot's pixels, and each control."""

import base64
import json

import imageio.v3 as imageio
import numpy as np
import pytest
import viewing

from rtcontrol.events import Code
from rtcontrol.log.reader import Log
from rtcontrol.policy.tuning import NEUTRAL, PARAMETERS
from rtcontrol.runtime.supervisor import Supervisor
from rtcontrol.settings import Settings
from rtcontrol.state import Mode
from rtcontrol_tools.view.live import LiveRun
from rtcontrol_tools.view.playback import show_log

BROWSER_OPTIONS = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader"]  # WebGL, drawn in software.
# Drawing in software is costly, so the page is held to a few frames a second, as on a slow computer.
SLOW_FRAMES = "window.requestAnimationFrame = (draw) => setTimeout(draw, %d)"


@pytest.fixture
def open_page(browser):
    """Opens an address, and waits for the first frame. The page must raise no error, and ask no other server."""
    problems = []
    context = browser.new_context(viewport={"width": 390, "height": 500})
    context.set_default_timeout(viewing.PATIENCE_S * 1000)

    def open_at(address, frame_ms=100):
        tab = context.new_page()
        tab.add_init_script(SLOW_FRAMES % frame_ms)
        tab.on("pageerror", problems.append)
        tab.on("console", lambda message: message.type == "error" and problems.append(message.text))
        tab.on("request", lambda request: request.url.startswith(address) or problems.append(request.url))
        tab.goto(address)
        tab.locator("body[data-drawn]").wait_for()
        return tab

    yield open_at
    context.close()
    assert problems == []


def picture(tab, canvas="#scene"):
    address = tab.locator(canvas).first.evaluate("canvas => canvas.toDataURL()")
    return imageio.imread(base64.b64decode(address.partition(",")[2]))


def drawn_time_s(tab):
    return float(tab.get_attribute("body", "data-drawn").removesuffix(" s") or "nan")


def press(tab, name):
    tab.get_by_role("button", name=name, exact=True).click()


def slide(tab, name, value):
    move = "(slider, value) => { slider.value = value; slider.oninput(); slider.onchange?.(); }"
    tab.get_by_role("slider", name=name, exact=True).evaluate(move, value)


def go_to(tab, time_s):
    slide(tab, "Time", time_s)
    viewing.until(lambda: drawn_time_s(tab) == time_s)


def test_the_first_command_of_the_manual_shows_the_robot_on_its_ramp_for_20_s(open_page, tmp_path):
    arguments = ("run", viewing.green("laikago", tmp_path), "--slope", 11, "--view", "--json")
    with viewing.serving(tmp_path, *arguments) as (process, address):
        tab = open_page(address, frame_ms=1000)
        first = picture(tab)
        viewing.assert_robot_in_view(first)
        assert viewing.ramp_share(first) > 0.03 and tab.title() == "laikago · rtcontrol"
        assert tab.locator("#buttons button").all_inner_texts() == ["Stop"]
        tab.locator("body[data-drawn]").evaluate(
            "body => new Promise(done => setInterval(() => parseFloat(body.dataset.drawn) >= 20 && done(), 200))"
        )
        viewing.assert_robot_in_view(picture(tab))
        tab.keyboard.press("Space")
        outcome = json.loads(process.communicate(timeout=viewing.PATIENCE_S)[0])
        assert outcome["fault"] == "stopped by the operator." and outcome["forward_m"] > 3
        tab.get_by_text("The run has ended.").wait_for()
        assert "stopped by the operator" in tab.inner_text("#fault") and tab.is_disabled("[name=stop]")


@pytest.mark.parametrize("slope_deg", [0, 11])
def test_a_log_shows_the_robot_at_the_start_and_20_s_later(open_page, walks, slope_deg):
    with show_log(walks[slope_deg][0]) as address:
        tab = open_page(address)
        viewing.assert_robot_in_view(picture(tab))
        assert (viewing.ramp_share(picture(tab)) > 0.03) == bool(slope_deg)
        go_to(tab, 20)
        viewing.assert_robot_in_view(picture(tab))
        assert tab.evaluate("document.documentElement.scrollWidth") <= 390


def test_each_control_of_a_log(open_page, walks):
    log, header, records = walks[0]
    with show_log(log) as address:
        tab = open_page(address)
        tab.locator("#marks button[title*=Pushed]").click()
        viewing.until(lambda: drawn_time_s(tab) == 3)
        for button, time_s in (("One tick on", 3.01), ("One tick back", 3)):
            press(tab, button)
            press(tab, button)
            viewing.until(lambda: drawn_time_s(tab) == time_s)  # noqa: B023
        go_to(tab, 12)
        tab.select_option("#speed", "4")
        press(tab, "Play")
        viewing.until(lambda: drawn_time_s(tab) > 20)
        assert tab.inner_text("#play") == "Play"

        # The drawn line passes through the logged values, between axis ends that the line's own extremes fix.
        go_to(tab, 10)
        before = picture(tab, "[data-lines=velocity]")
        tab.select_option("#joint", list(header.robot.joints)[2])
        viewing.until(lambda: (picture(tab, "[data-lines=velocity]") != before).any())
        red, _, blue, opacity = np.moveaxis(picture(tab, "[data-lines='target position']").astype(int), -1, 0)
        rows, columns = np.nonzero((blue > 150) & (red < 60) & (opacity > 200))
        drawn = [-rows[columns == column].mean() for column in np.unique(columns)]
        ticks = np.interp(np.unique(columns), (columns.min(), columns.max()), (1000, 2000)).astype(int)
        assert np.corrcoef(drawn, records["joint"]["position"][ticks, 2])[0, 1] > 0.98

        def robot_pixels():
            return viewing.green_pixels(picture(tab))

        whole = robot_pixels().sum()
        press(tab, "Zoom out")
        viewing.until(lambda: robot_pixels().sum() < 0.75 * whole)
        press(tab, "Zoom in")
        viewing.until(lambda: robot_pixels().sum() > 0.95 * whole)
        before = robot_pixels()
        tab.drag_and_drop("#scene", "#scene", source_position={"x": 100, "y": 99}, target_position={"x": 250, "y": 99})
        viewing.until(lambda: (robot_pixels() != before).sum() > 0.3 * whole)

        def ghost_pixels():
            red, green, blue = np.moveaxis(picture(tab)[..., :3].astype(int), -1, 0)
            return (np.minimum(red, blue) - green > 20).sum()

        assert ghost_pixels() == 0
        tab.check("#ghost")
        assert ghost_pixels() > 20


def test_each_control_of_a_simulated_run(open_page, cli, tmp_path):
    log = tmp_path / "run.mcap"
    settings = Settings(str(viewing.green("mx64quad", tmp_path)), operator=True, log=str(log))
    live = LiveRun()
    with Supervisor(settings, on_event=live.on_event) as supervisor, live.show(supervisor, print) as address:
        tab = open_page(address, frame_ms=400)

        def see_command(*command):
            viewing.until(lambda: supervisor.snapshot().command == pytest.approx(command))

        press(tab, "Arm")
        press(tab, "Run")  # A click waits until its button is enabled.
        assert tab.get_by_role("slider", name="Left", exact=True).count() == 0  # This gait cannot step sideways.
        slide(tab, "Forward", 0.1)
        slide(tab, "Turn left", -0.3)
        see_command(0.1, 0, -0.3)
        tab.locator("#figures", has_text="-0.30").wait_for()
        press(tab, "trot")
        viewing.until(lambda: supervisor.snapshot().controller == "trot")
        tab.locator("#controllers [aria-pressed=true]", has_text="trot").wait_for()
        viewing.until(lambda: supervisor.snapshot().attitude[3] < -0.1)
        see_command(0.1, 0, -0.3)  # The command has outlasted the 0.5 s after which it would expire.
        press(tab, "Zero")
        see_command(0, 0, 0)

        slide(tab, "Size", 0.05)
        for direction in ("Forward", "Left", "Back", "Right"):
            press(tab, direction)
        w, _, _, z = supervisor.latest["true_qpos"][3:7]
        tab.keyboard.down("w")
        tab.keyboard.down("q")
        see_command(0.2, 0, 0.4)
        tab.keyboard.up("w")
        tab.keyboard.up("q")
        see_command(0, 0, 0)

        press(tab, "Halt")
        viewing.until(lambda: supervisor.mode == Mode.HOLDING)
        press(tab, "Stop")
        tab.get_by_role("alert").get_by_text("stopped by the operator").wait_for()
        viewing.until(lambda: press(tab, "Clear fault") or tab.wait_for_timeout(600) or supervisor.mode == Mode.OFF)

    assert cli("replay", log).status == 0
    recorded = Log(log)
    recorded.ticks()
    pushes = [complex(each.values["x_m_s"], each.values["y_m_s"]) for each in recorded.events if each.code == Code.PUSH]
    heading = complex(w, z) ** 2
    assert pushes == pytest.approx([0.05 * heading * 1j**quarter for quarter in range(4)], abs=0.008)


def test_each_tuning_control(open_page, tmp_path):
    settings = Settings(str(viewing.green("laikago", tmp_path)), hang=True, log=str(tmp_path / "run.mcap"))
    live = LiveRun()
    with Supervisor(settings, on_event=live.on_event) as supervisor, live.show(supervisor, print) as address:
        tab = open_page(address, frame_ms=400)
        tab.get_by_text("Tune", exact=True).click()
        assert tab.is_hidden("#pushing")  # A robot that hangs cannot be pushed.
        sliders = tab.locator("#tuning input").all()
        assert len(sliders) == len(supervisor.tunable) > 1
        for slider in sliders:
            slider.press("ArrowRight")
        raised = {name: PARAMETERS[name].neutral + 0.01 * (name in supervisor.tunable) for name in PARAMETERS}
        viewing.until(lambda: supervisor.snapshot().tuning == pytest.approx(raised))
        tab.locator("#figures", has_text="stiffness 1.01, damping 1.01").wait_for()
        press(tab, "Ramp all back")
        viewing.until(lambda: supervisor.snapshot().tuning == NEUTRAL._asdict())
        viewing.until(lambda: tab.get_by_role("slider", name="Stiffness").input_value() == "1")
        press(tab, "Stop")
        supervisor.wait()
