"""The plotted points against the log: first as data, and then as a real browser draws them."""

import numpy as np
import planted
import pytest
from report_page import Page

from rtcontrol.events import Code, event
from rtcontrol_tools.report import analyse, series
from rtcontrol_tools.report.write import report

JOINT = "left_front_knee"
BROWSER_OPTIONS = ["--disable-gpu"]


@pytest.fixture(scope="module")
def walk():
    """Longer than the 1,200 points that a thinned plot has. It ends in a fault."""
    return planted.record("mx64quad", seconds=40, unplug_s=33)


def logged(walk, block):
    header, records = walk
    return records["tick"]["now_ns"] / 1e9, records[block]["position"][:, list(header.robot.joints).index(JOINT)]


def page_of(header, records, folder):
    items = [bytes(record) for record in records]
    items.insert(50, event(Code.PUSH, x_m_s=0.0, y_m_s=0.1))
    report([planted.save(header, items, folder / "run.mcap")])
    return Page(folder / "run.html")


def test_every_plotted_point_is_a_tick_of_the_log(walk, tmp_path):
    page = page_of(*walk, tmp_path)
    for role, block in (("measured", "joint"), ("command", "joint_command")):
        axis, line = page.line(JOINT, role)
        times_s, values = logged(walk, block)
        drawn = np.array([value is not None for value in line["y"]])
        assert axis["start"] == pytest.approx(times_s, abs=1e-6) and drawn[: 33 * 80].all()
        assert np.array(line["y"], float)[drawn] == pytest.approx(values[drawn], abs=1e-5)
    assert "Every tick is drawn" in page.text and "too long" not in page.text


def test_a_long_log_is_drawn_as_true_ranges_and_says_so(walk, tmp_path, monkeypatch):
    monkeypatch.setattr(series, "MAX_TICKS", 1000)
    monkeypatch.setattr(analyse, "WINDOW_S", 7.3)
    page = page_of(*walk, tmp_path)
    axis, line = page.line(JOINT)
    times_s, values = logged(walk, "joint")
    spans = zip(axis["start"], axis["end"], strict=True)
    buckets = [values[(times_s > start - 1e-5) & (times_s < end + 1e-5)] for start, end in spans]
    assert len(buckets) <= series.MAX_BUCKETS and sum(map(len, buckets)) == len(values)
    assert line["low"] == pytest.approx([bucket.min() for bucket in buckets], abs=1e-5)
    assert line["y"] == pytest.approx([bucket.max() for bucket in buckets], abs=1e-5)
    assert "too long to draw every tick" in page.text
    # Some seconds of walking still have every tick.
    axis, line = page.line(JOINT, timeline=1)
    rows = np.rint(np.multiply(axis["start"], 80)).astype(int)
    assert len(rows) > 400 and (np.diff(rows) == 1).all() and line["y"] == pytest.approx(values[rows], abs=1e-5)


def test_no_line_crosses_lost_records(walk, tmp_path):
    header, records = walk
    axis, line = page_of(header, np.delete(records[:400], slice(100, 200)), tmp_path).line(JOINT)
    (gap,) = np.flatnonzero(np.diff(axis["start"]) > 1)
    assert line["y"][gap + 1] is None and line["y"].count(None) == 1


@pytest.mark.parametrize("seed", range(3))
def test_buckets_keep_every_extreme_however_the_log_is_cut_into_windows(seed):
    random = np.random.default_rng(seed)
    values = random.standard_cauchy(100_000)
    times_s = np.arange(len(values)) / 1000 - 3
    kept = series.Series(0.001)
    durations = series.Durations()
    for rows in np.split(np.arange(len(values)), np.unique(random.integers(1, len(values), 9))):
        kept.add(times_s[rows], {"value": values[rows]})
        durations.add(rows)
    curves = kept.curves()
    buckets = np.split(values, times_s.searchsorted(curves.times_s)[1:])
    assert len(buckets) <= series.MAX_BUCKETS
    assert curves.lowest["value"].tolist() == [bucket.min() for bucket in buckets]
    assert curves.values["value"].tolist() == [bucket.max() for bucket in buckets]
    assert durations.spread().median_us == pytest.approx(50, rel=0.005)


def test_a_switch_is_marked(tmp_path):
    planted.record("mx64quad", None, tmp_path / "run.mcap", seconds=1, switches=((0.5, "pace"),))
    report([tmp_path / "run.mcap"])
    (mark,) = Page(tmp_path / "run.html").timelines[0]["marks"]
    assert (mark["label"], mark["at_s"]) == ("switch", pytest.approx(0.5, abs=0.03)) and "pace" in mark["text"]


@pytest.fixture
def open_joint_plot(browser, walk, tmp_path):
    """Opens the page at the plot of JOINT, and returns the tab and that plot. The page must raise no error."""
    errors = []

    def open_at(**device):
        page_of(*walk, tmp_path)
        tab = browser.new_context(**device).new_page()
        tab.set_default_timeout(120_000)
        tab.on("pageerror", errors.append)
        tab.on("request", lambda request: errors.append(request.url) if request.url.startswith("http") else None)
        tab.goto((tmp_path / "run.html").as_uri())
        plot = tab.locator("#joints figure", has_text=JOINT).locator(".plot")
        plot.evaluate("element => element.scrollIntoView({block: 'center'})")
        plot.locator(".scatterlayer path").first.wait_for(state="attached")
        return tab, plot

    yield open_at
    assert errors == []


# The vertices of the measured line as they are drawn, converted from pixels back to seconds and radians.
DRAWN_POINTS = """element => {
    const {xaxis, yaxis} = element._fullLayout;
    const path = [...element.querySelectorAll(".scatterlayer .js-line")].at(-1).getAttribute("d");
    const pixels = path.slice(1).split("L").map(pair => pair.split(",").map(Number));
    return pixels.filter(([x]) => x >= 0 && x <= xaxis._length).map(([x, y]) => [xaxis.p2d(x), yaxis.p2d(y)]);
}"""


def test_zooming_into_a_joint_shows_the_logged_motion(open_joint_plot, walk):
    tab, plot = open_joint_plot(viewport={"width": 1280, "height": 500})
    whole_height = np.ptp(plot.evaluate("element => element.layout.yaxis.range"))
    box = plot.bounding_box()
    tab.mouse.move(box["x"] + 200, box["y"] + 80)
    tab.mouse.down()
    tab.mouse.move(box["x"] + 230, box["y"] + 80, steps=3)
    tab.mouse.up()
    for _ in range(4):
        tab.locator("#joints").get_by_text("Zoom in").click()
    span_s = plot.evaluate("element => element.layout.xaxis.range")
    drawn_s, drawn_rad = np.transpose(plot.evaluate(DRAWN_POINTS))
    assert 0.05 < np.ptp(span_s) < 0.3 and len(drawn_s) > 1
    assert drawn_rad == pytest.approx(np.interp(drawn_s, *logged(walk, "joint")), abs=2e-3)
    assert np.ptp(plot.evaluate("element => element.layout.yaxis.range")) < whole_height
    # Every plot has a time axis of its own, and follows the zoom.
    other = tab.locator("#joints .plot").first
    assert other.evaluate("element => element.layout.xaxis.range") == span_s
    assert other.locator(".xtick").first.text_content().endswith(" s")
    tab.locator("#joints").get_by_text("Reset").click()
    assert "push" in plot.locator(".annotation").all_text_contents()


def test_a_phone_in_dark_mode_can_scroll_over_a_plot(open_joint_plot):
    phone = {"viewport": {"width": 390, "height": 600}, "is_mobile": True, "has_touch": True}
    tab, plot = open_joint_plot(color_scheme="dark", **phone)
    assert tab.evaluate("document.documentElement.scrollWidth") == 390 and plot.bounding_box()["width"] > 350
    assert tab.locator("#joints .scroll-hint").is_visible()
    background = tab.evaluate("getComputedStyle(document.body).backgroundColor")
    assert max(map(int, background.removeprefix("rgb(").removesuffix(")").split(","))) < 50
    assert background in plot.locator(".main-svg").first.get_attribute("style")

    start_px = tab.evaluate("scrollY")
    finger_y = plot.bounding_box()["y"] + 100
    screen = tab.context.new_cdp_session(tab)
    for kind, moved_px in (("touchStart", 0), ("touchMove", 40), ("touchMove", 80), ("touchMove", 120)):
        screen.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": 200, "y": finger_y - moved_px}]})
    tab.wait_for_function(f"() => scrollY > {start_px + 50}")
