"""Logs of release 0.1.0 open whole, and replay. `logs.json` has what that release itself read from them."""

import json
from pathlib import Path

import planted
import pytest
import viewing

from rtcontrol.log.reader import Log
from rtcontrol.runtime.earlier_release import ELLIPSE_TURNS, STOPPING_RULES, WHEEL_TORQUE
from rtcontrol_tools.view.playback import show_log

LOGS = json.loads((Path(__file__).with_name("0.1.0") / "logs.json").read_text())
CHANGES = {
    "odometry.mcap": [],
    "turning.mcap": [ELLIPSE_TURNS],
    "cleared.mcap": [STOPPING_RULES],
    "balancing.mcap": [STOPPING_RULES],
    "wheels.mcap": [],
    "strained-wheels.mcap": [WHEEL_TORQUE],
}


@pytest.mark.parametrize("name", LOGS)
def test_the_reader_gets_every_tick_block_and_note(name):
    log = Log(name)
    records = log.ticks()
    stored = LOGS[name]
    assert (len(records), list(records.dtype.names)) == (stored["ticks"], stored["blocks"])
    assert (log.notes, log.cut_short) == (stored["notes"], False)
    for block, total in stored["sums"].items():
        assert abs(records[block]["position"]).sum() == pytest.approx(total, rel=1e-12)


@pytest.mark.parametrize("name", LOGS)
def test_report_has_every_tick_and_note(cli, name):
    result = cli("report", name, "--json", "--csv", "ticks.csv")
    assert result.status == 0, result.err
    assert len(Path("ticks.csv").read_text().splitlines()) == 1 + LOGS[name]["ticks"]
    assert all(note in result.out for note in LOGS[name]["notes"])


@pytest.mark.parametrize("name", LOGS)
def test_view_plays_to_the_last_tick_with_the_model(name):
    times_s = Log(name).ticks()["tick"]["now_ns"] / 1e9
    problems = []
    with show_log(Path(name), say=problems.append) as address, viewing.client(address) as client:
        timeline = client.setup["timeline"]
        last = client.look(time_s=timeline["last_s"])
    assert problems == []
    assert timeline["last_s"] - timeline["first_s"] == pytest.approx(times_s[-1] - times_s[0])
    assert all(note in json.dumps(last) for note in LOGS[name]["notes"])


@pytest.mark.parametrize("name", LOGS)
def test_replay_reaches_the_end_and_names_what_has_changed(cli, name):
    result = cli("replay", name, "--json")
    assert (result.status, result.json["ticks"], result.json["first_difference"]) == (0, LOGS[name]["ticks"], None)
    assert [stretch["cause"] for stretch in result.json["explained"]] == CHANGES[name]
    said = cli("replay", name).out
    assert all(cause in said for cause in CHANGES[name]) and "own estimates" in said
    assert ("every command is the same" in said) == (not CHANGES[name])


@pytest.mark.parametrize(("name", "tick"), [("odometry.mcap", 0), ("odometry.mcap", 30), ("cleared.mcap", 190)])
def test_a_wrong_command_is_found_also_after_a_known_change(cli, name, tick):
    log = Log(name)
    records = log.ticks()
    records["joint_command"]["position"][tick, 3] += 0.01
    result = cli("replay", planted.save(log.header, map(bytes, records), Path("wrong.mcap")))
    assert result.status == 1 and f"Tick {tick}, " in result.out and "joint_command" in result.out
