"""A late IMU is called late, a fall shows in any mode, and motion is held against the command."""

import math
import shutil
from collections import deque
from importlib.resources import files
from pathlib import Path

import numpy as np
import planted
import pytest

from rtcontrol.robot.file import load_robot
from rtcontrol.state import Drive, Mode
from rtcontrol_tools.report.analyse import analyse

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"
DAMIAO = EXAMPLES / "damiao-quadruped.toml"
FEETECH = EXAMPLES / "feetech-biped.toml"
PUBLIC_POLICIES = {
    "playground_go1": "go1_policy.onnx",
    "unitree_lab_g1": "policy.onnx",
    "dls_go2_rsl_checkpoint": "policy.onnx",
    "limx_tron1_pointfoot": "policy.onnx",
}


def late_imu(seconds):
    """The IMU gives old values with fresh time stamps."""

    def plant(world):
        past = deque(maxlen=round(seconds * world.robot.rate_hz) + 1)

        def change(reading, imu, now_s):
            past.append(imu.copy())
            for field in ("gyro", "accelerometer", "attitude"):
                imu[field] = past[0][field]

        planted.after_read(change)(world)

    return plant


@pytest.fixture
def summarise(tmp_path):
    def run(robot, plant=None, seconds=5, **settings):
        (tmp_path / "run.mcap").unlink(missing_ok=True)
        planted.record(robot, plant, tmp_path / "run.mcap", seconds=seconds, **settings)
        return analyse(tmp_path / "run.mcap")[0]

    return run


@pytest.fixture
def as_hardware(tmp_path):
    """Summarises records as a real robot would have logged them: without the simulator's state."""

    def summarise(header, records):
        records = records.copy()
        records["true_qpos"] = 0
        settings = planted.Settings(header.settings.robot, backend="emulate")
        log = planted.save(planted.replace(header, settings=settings), map(bytes, records), tmp_path / "real.mcap")
        return analyse(log)[0]

    return summarise


def causes(summary):
    return {found.cause: found for found in summary.findings}


def problems(summary):
    return [found.text for found in summary.findings if found.severity == "problem"]


@pytest.mark.parametrize("delay_ms", [20, 40, 60])
@pytest.mark.parametrize(
    "robot", ["khr3hv", "laikago", "mx64quad", "biteno", DAMIAO, FEETECH], ids=lambda r: Path(r).stem
)
def test_a_late_imu_with_fresh_stamps_is_called_late(summarise, robot, delay_ms):
    summary = summarise(robot, late_imu(delay_ms / 1e3), seconds=6 if robot == "mx64quad" else 4)
    assert "imu_delay" in causes(summary) and "imu_orientation" not in causes(summary)
    period_ms = 1e3 / load_robot(robot).rate_hz
    planted_ms = round(delay_ms / period_ms) * period_ms  # The plant delays by whole ticks.
    # The MX-64 quadruped's feet slip.
    assert summary.imu_delay_s * 1e3 == pytest.approx(planted_ms, abs=10 if robot == "mx64quad" else 6)


def test_an_emulated_imu_that_is_late_is_not_called_turned(summarise, tmp_path):
    for suffix in (".xml", ".onnx"):
        shutil.copy(DAMIAO.with_suffix(suffix), tmp_path)
    late = DAMIAO.read_text().replace("baud = 921600 }", "baud = 921600, faults = { delay_s = 0.04 } }")
    (tmp_path / "late.toml").write_text(late)
    found = causes(summarise(tmp_path / "late.toml", seconds=3, backend="emulate"))
    assert "imu_delay" in found and not any("mounting" in each.fix for each in found.values())


def test_an_imu_that_is_really_turned_round_is_not_called_late(summarise):
    found = causes(summarise(DAMIAO, planted.turned_imu((0, 0, math.pi))))
    assert "180 degrees" in found["imu_orientation"].text and "imu_delay" not in found


def test_where_the_cause_is_open_no_change_is_advised(summarise):
    """An IMU that is both turned and late fits neither explanation alone."""

    def plant(world):
        planted.turned_imu((0, 0, math.pi / 2))(world)
        late_imu(0.06)(world)

    found = causes(summarise("mx64quad", plant))
    assert not {"imu_delay", "imu_orientation"} & found.keys() and "doctor --move" in found["imu_disagrees"].fix


@pytest.mark.parametrize(
    "robot", ["khr3hv", "laikago", "mx64quad", "biteno", DAMIAO, FEETECH], ids=lambda r: Path(r).stem
)
def test_clean_runs_of_our_robots_have_no_problem(summarise, robot):
    for seed, command in enumerate([(0, 0, 0), (-0.03, 0, 0.1)]):
        assert problems(summarise(robot, seconds=3, command=command, seed=seed, randomize=bool(seed))) == []


def test_slowly_standing_up_shows_no_delay(summarise):
    """At zero command, the only motion is a smooth ramp, which fits any delay."""
    assert problems(summarise("mx64quad", seconds=4, command=(0, 0, 0), backend="emulate", seed=1)) == []


@pytest.mark.parametrize("case", PUBLIC_POLICIES)
def test_a_public_policy_has_no_problem_until_its_imu_is_late(summarise, cli, policy_cases, tmp_path, case):
    spec = files("rtcontrol_policies") / "specs" / f"{case}.toml"
    policy = str(tmp_path / "policy.onnx")
    assert cli("export", policy_cases / case / PUBLIC_POLICIES[case], "-o", policy, "--spec", spec).status == 0
    model = policy_cases / case / "model.xml"
    for seed, command in enumerate([(0, 0, 0), (0.5, 0, 0), (-0.3, 0.1, 0.2)]):
        assert problems(summarise(model, policy=policy, command=command, seed=seed, randomize=seed == 2)) == []
    found = causes(summarise(model, late_imu(0.04), policy=policy))
    assert "imu_delay" in found and not {"imu_orientation", "high_gain", "low_gain"} & found.keys()


@pytest.fixture(scope="module")
def trot():
    return planted.record(DAMIAO, seconds=6, command=(0.4, 0, 0))


def test_an_unasked_turn_is_reported(as_hardware, trot):
    header, records = trot
    records = records.copy()
    records["body"]["gyro"][:, 2] += 0.147  # 84 degrees in 10 s.
    found = causes(as_hardware(header, records))["off_command"]
    assert found.parts == ("turning rate",) and "uncommanded turn of 4" in found.text


def test_a_robot_that_does_not_advance_is_reported_from_its_legs(as_hardware, trot):
    header, records = trot
    records = records.copy()
    records["command"][:, 0] = 1.2
    summary = as_hardware(header, records)
    true_m_s = np.ptp(records["true_qpos"][200:, 0]) / 5
    assert causes(summary)["off_command"].parts == ("forward speed",) and "legs" in summary.speed_source
    assert summary.motion[0].measured == pytest.approx(true_m_s, rel=0.15)


def test_a_robot_that_sinks_without_tilting_has_fallen(summarise):
    def plant(world):
        world.strength[:] = 0.02

    found = causes(summarise("laikago", plant, seconds=2, command=(0, 0, 0)))
    assert "while running" in found["fall"].text and "sank" in found["fall"].text


def test_a_push_is_not_held_against_the_controller(summarise):
    found = causes(summarise(DAMIAO, seconds=6, pushes=((4.5, 0.0, 3.0),)))
    assert "off_command" not in found and "pushed" in found["fall"].fix


@pytest.mark.parametrize(
    ("mode", "drive", "words"),
    [
        (Mode.HOLDING, Drive.ON, "while holding"),
        (Mode.LOWERING, Drive.DAMP, "while lowering"),
        (Mode.OFF, Drive.OFF, "after it went limp"),
    ],
)
def test_a_fall_that_raises_no_fault_still_shows(as_hardware, trot, mode, drive, words):
    header, records = trot
    records = records.copy()
    records["tick"]["mode"][800:] = mode
    records["tick"]["drive"][800:] = drive
    tilt = np.radians(np.clip(np.arange(len(records)) - 900, 0, 136))
    records["body"]["gravity"][900:] = np.column_stack([np.sin(tilt), 0 * tilt, -np.cos(tilt)])[900:]
    found = causes(as_hardware(header, records))["fall"]
    assert found.severity == "problem" and words in found.text and "136 degrees" in found.text
    assert found.at_s == pytest.approx(950 / 200, abs=0.01)
