"""Height scans on a Laikago that stands still: the term, the rays, the stairs, and a program that supplies them."""

import re
import shutil
import time
import tomllib
from pathlib import Path
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest
from msgspec.structs import force_setattr

import rtcontrol
from rtcontrol.errors import InputError, RunError
from rtcontrol.events import Code, Event
from rtcontrol.policy.contract import Term
from rtcontrol.policy.file import load_policy
from rtcontrol.policy.scan_grid import Grid, Scan
from rtcontrol.robot.file import load_robot
from rtcontrol.runtime.replay import replay
from rtcontrol.runtime.scan_feeder import checked_heights, checked_stamp_ns
from rtcontrol.runtime.session import Session
from rtcontrol.safety.phases import Phase
from rtcontrol.settings import Settings
from rtcontrol.state import Mode, Request

LEVEL = np.full(187, 0.45)
SCAN = Scan(Grid([-0.8, 0.8], [-0.5, 0.5], "x", (17, 11)), None)


def robot_with(tmp_path, terrain="", settings=""):
    """Return a copy of the Laikago's robot file, with more geoms in its model's world."""
    laikago = load_robot("laikago")
    source = Path(laikago.beside(laikago.model))
    shutil.copytree(source.parent, tmp_path / "robots")
    model = tmp_path / "robots" / source.name
    model.write_text(model.read_text().replace("</mujoco>", f"{terrain}</mujoco>"))
    path = model.with_suffix(".toml")
    lines = [line for line in path.read_text().splitlines() if not line.startswith("timeout_s")]
    path.write_text("\n".join([settings, *lines]))
    return str(path)


class Program:
    """Plays the operator and the supplier of scans in a --fast session."""

    def __init__(self, policy, **more):
        settings = Settings("laikago", policy=policy, fast=True, inputs=("height_scan",), **more)
        force_setattr(settings, "operator", True)
        self.codes = []
        self.session = Session(settings, post=lambda each: isinstance(each, Event) and self.codes.append(each.code))
        self.loop = self.session.loop
        self.session.pacer.start()

    def go(self, seconds, heights=None, request=None):
        if request:
            self.loop.ask(request)
        for _ in range(round(seconds * self.session.robot.rate_hz)):
            self.session.pacer.sleep()
            if heights is not None:
                self.loop.supply("height_scan", heights, self.session.clock.now_ns())
            self.loop.steer([0.5, 0, 0])
            self.session.pacer.tick()
        return self.loop.modes.phase

    @property
    def observation(self):
        return self.loop.controller.observation[0]


def test_the_grid_has_the_order_of_each_stack():
    np.testing.assert_allclose(SCAN.points_m[17 * 3 + 2], [-0.8 + 0.2, -0.5 + 0.3])
    assert Grid([1, 2], [5, 6, 8], "y").points_m.tolist() == [[1, 5], [1, 6], [1, 8], [2, 5], [2, 6], [2, 8]]
    np.testing.assert_allclose(SCAN.in_world(10, 20, np.pi / 2)[0], [10.5, 19.2])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"keys": "offset = 0.5"}, "needs `missed`"),
        ({"keys": "clip = 1, missed = -5"}, "outside the term's clip"),
        ({"grid": "{ x_m = [0], y_m = [0] }"}, "fastest"),
        ({"grid": '{ x_m = [-80, 80], y_m = [0], fastest = "x" }'}, "Expected metres"),
        ({"grid": '{ x_m = [0, 1], y_m = [0, 1], points = [999, 999], fastest = "x" }'}, "over the limit"),
        ({"grid": '{ x_m = [0], y_m = [0, 1], points = [17, 11], fastest = "x" }'}, "need two values"),
    ],
)
def test_bad_terms(scan_policy, capfd, change, message):
    assert scan_policy(**change) is None
    assert message in capfd.readouterr().err


def test_the_network_gets_the_declared_values(scan_policy):
    grid = '{ x_m = [-1, 0, 1], y_m = [-1, 1], fastest = "y", reach_m = [0, 5] }'
    policy = scan_policy("offset = 0.5, scale = 5, clip = 4, missed = 3", grid, points=6)
    assert load_policy(policy).contract.format == 2
    program = Program(policy)
    program.go(0.1, [0.6, 2.0, np.nan, np.inf, -0.1, 5.1], Request.START)
    np.testing.assert_allclose(program.observation[:6], [0.5, 4, 3, 3, 3, 3], rtol=1e-6)


def test_a_lost_scan_halts_on_the_last_one_until_the_operator_acts(scan_policy):
    program = Program(scan_policy())
    assert program.go(2.5, request=Request.ARM) == Phase.HOLDING
    assert program.go(0.1, request=Request.RUN) == Phase.HOLDING
    assert program.loop.refusal.cause.code == Code.SCAN_MISSING

    assert program.go(0.1, LEVEL, Request.RUN) == Phase.RUNNING
    assert program.go(0.28) == Phase.RUNNING
    assert program.observation[187] == 0.5
    assert program.go(0.04) == Phase.BALANCING
    assert program.go(2, request=Request.RUN) == Phase.BALANCING
    assert program.loop.refusal.cause.code == Code.SCAN_STALE
    np.testing.assert_allclose(program.observation, [-0.05] * 187 + [0, 0, 0], atol=1e-7)
    assert program.codes.count(Code.SCAN_LOST) == 1 and program.loop.modes.fault is None

    assert program.go(1, LEVEL) == Phase.BALANCING
    assert program.go(0.1, LEVEL, Request.RUN) == Phase.RUNNING
    assert program.go(0.5) == Phase.BALANCING
    assert program.go(15, LEVEL, Request.PARK) == Phase.OFF


@pytest.mark.parametrize(("index", "height_m"), [(17 * 5 + 10, 0.35), (17 * 5 + 10, np.nan), (0, 0.2)])
def test_a_halt_balances_and_only_level_ground_under_the_feet_is_parked_on(scan_policy, index, height_m):
    heights = LEVEL.copy()
    heights[index] = height_m
    is_level = index == 0  # That point is a corner of the grid, far from the feet.
    program = Program(scan_policy())
    program.go(0.1, heights, Request.START)
    assert program.go(3, heights, Request.HOLD) == Phase.BALANCING
    program.go(0.1, heights, Request.RUN)
    assert program.go(11, heights, Request.PARK) == (Phase.LOWERING if is_level else Phase.PARK_BALANCING)


def test_two_policies_must_share_a_grid(cli, scan_policy):
    other = scan_policy(grid='{ x_m = [0], y_m = [0], fastest = "x" }', points=1, name="other")
    assert "differ in their grid" in cli("run", "laikago", "--fast", "--policy", scan_policy(), "--also", other).err


@pytest.mark.parametrize("step_m", [0.1, -0.07])
@pytest.mark.parametrize("backend", ["sim", "emulate"])
def test_rays_measure_the_flight_of_stairs(scan_policy, step_m, backend):
    x_m = np.arange(-1, 4, 0.01).round(2).tolist()
    policy = scan_policy(grid=f'{{ x_m = {x_m}, y_m = [0], fastest = "x" }}', points=len(x_m))
    with Session(Settings("laikago", backend, policy, fast=True, stairs_m=step_m)) as session:
        ground_m = session.simulation.world.base_position[0, 2] - session.signals.blocks["height_scan"][0]
    edges = np.flatnonzero(abs(np.diff(ground_m)) > 1e-6)
    np.testing.assert_allclose(ground_m[[*edges, -1]], step_m * np.arange(6), atol=1e-6)
    assert np.diff(edges).tolist() == [30] * 4


def test_rays_hit_whatever_collides_and_nothing_else(scan_policy, tmp_path):
    terrain = """
    <asset>
      <hfield name="ramp" nrow="2" ncol="2" elevation="0 1 0 1" size="0.5 0.5 0.2 0.1"/>
      <mesh name="peak" vertex="-1 -1 0  1 -1 0  1 1 0  -1 1 0  0 0 1" scale="0.4 0.4 0.4"/>
    </asset>
    <worldbody>
      <geom type="hfield" hfield="ramp" pos="2 0 0" contype="1" conaffinity="1"/>
      <geom type="mesh" mesh="peak" pos="3.2 0 0" contype="1" conaffinity="1"/>
      <geom type="box" size=".2 .2 .15" pos="4 0 0" rgba="0 0 0 0" group="4" contype="1" conaffinity="1"/>
      <geom type="box" size=".2 .2 .3" pos="5 0 0" contype="0" conaffinity="0"/>
    </worldbody>"""
    policy = scan_policy(grid='{ x_m = [0, 2, 3, 4, 5], y_m = [0], fastest = "x" }', points=5)
    with Session(Settings(robot_with(tmp_path, terrain), policy=policy, fast=True)) as session:
        ground_m = session.simulation.world.base_position[0, 2] - session.signals.blocks["height_scan"][0]
    np.testing.assert_allclose(ground_m, [0, 0.1, 0.2, 0.15, 0], atol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--stairs", 12], "Expected a step's height"),
        (["--stairs", 0.1, "--slope", 5], "Drop one"),
        (["--stairs", 0.1, "--hardware"], "only for a simulated robot"),
    ],
)
def test_bad_stairs(cli, options, message):
    assert message in cli("run", "laikago", *options).err


@pytest.mark.parametrize(
    ("heights", "message"),
    [
        (np.zeros(187), "Zeros are not flat ground"),
        (-LEVEL, "the body's height minus the ground's"),
        (LEVEL.reshape(17, 11), "shape"),
        (np.where(np.arange(187) < 90, 0.45, np.nan), "97 of 187 rays missed"),
    ],
)
def test_what_cannot_be_a_scan_is_left_out(heights, message):
    with pytest.raises(InputError, match=message):
        checked_heights(heights, SCAN)


@pytest.mark.parametrize("measured_s", [1.7e9, 0.0, float("nan")])
def test_a_time_on_another_clock_is_refused(measured_s):
    with pytest.raises(InputError, match="not the time of day"):
        checked_stamp_ns(measured_s, 5000.0)


def test_the_guides_program_and_its_legged_gym_term(scan_policy, tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/guides/height-scans.md").read_text()
    term = tomllib.loads(re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1])["observation"][0]["terms"][0]
    points_m = msgspec.convert(term, Term).scan.points_m
    # legged_gym flattens torch.meshgrid(x, y), whose first axis is x.
    np.testing.assert_allclose(points_m[11 * 2 + 3], [-0.6, -0.2])

    robot = robot_with(tmp_path, settings="timeout_s = 1")
    policy = scan_policy()
    start = rtcontrol.start
    monkeypatch.setattr(
        rtcontrol,
        "start",
        lambda _, height_scan, **more: start(robot, policy=policy, height_scan=height_scan, scan_timeout_s=2),
    )
    names = {
        "localizer": SimpleNamespace(latest=lambda: (3.0, 4.0, 1.45, 0.5, time.monotonic())),
        "elevation_map": SimpleNamespace(heights_at=lambda points: np.ones(len(points))),
    }
    program = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    exec(program + "    observed = robot.state.mode\n    robot.stop()\n", names)
    assert names["observed"] == Mode.RUNNING


def test_a_program_supplies_the_scan_and_loses_it(scan_policy, tmp_path):
    robot = robot_with(tmp_path, settings="timeout_s = 1")
    log = tmp_path / "run.mcap"
    stamp_s = None

    def measure(scan):
        return 0.45 + 0.01 * scan.in_world(1, 0, 0)[:, 0], stamp_s or time.monotonic()

    with rtcontrol.start(robot, policy=scan_policy(), height_scan=measure, scan_timeout_s=1, log=log) as pilot:
        assert pilot.scan == SCAN
        pilot.arm()
        pilot.run()
        stamp_s = time.monotonic()  # The function goes on answering, but its map is no longer renewed.
        while pilot.state.mode == Mode.RUNNING:
            pilot.steer(0.1)
            time.sleep(0.02)
        with pytest.raises(RunError, match="newest height scan was measured"):
            pilot.run()
        assert any(note.startswith("Halting, with the last height scan") for note in pilot.notes)
        pilot.stop()
    result = replay(log)
    assert result.exact and result.ticks > 500 and not result.gap
