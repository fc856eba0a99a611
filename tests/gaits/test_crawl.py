"""The planner alone, on joints that follow it exactly. Its feet are judged by MuJoCo's kinematics."""

import math

import mujoco
import numpy as np
import pytest
from msgspec.structs import replace

from rtcontrol.conditions import Randomization
from rtcontrol.controller import Controller
from rtcontrol.errors import InputError
from rtcontrol.gaits.crawl.ground import fit_gradient, slope_angles
from rtcontrol.gaits.crawl.state import NO_SUPPORT, SHAPE_LIMITS, TOO_STEEP
from rtcontrol.maths.rotations import from_rpy, rotate
from rtcontrol.policy.goals import gait_contract
from rtcontrol.robot.file import load_robot
from rtcontrol.runtime.session import Session
from rtcontrol.safety.phases import Phase
from rtcontrol.settings import Settings
from rtcontrol.signals import Signals
from rtcontrol.state import Request


class Planner:
    def __init__(self, robots=1, **parameters):
        robot = load_robot("laikago")
        # As position servos, the joints' references carry nothing for the load.
        self.robot = replace(robot, joints={k: replace(j, drive="position") for k, j in robot.joints.items()})
        self.robot.gaits["crawl"].update(parameters)
        self.signals = Signals(12, robots)
        self.controller = Controller(self.robot, gait_contract(self.robot), self.signals)
        self.states = self.controller.gait.states
        self.blocks = self.signals.blocks
        self.gradient = np.zeros(robots, complex)

    def walk(self, command, ticks):
        """The states of every tick. The feet stay on a plane of `gradient`, and the trunk where it is planned."""
        self.controller.asked[:] = command
        states = self.states
        history = []
        for _ in range(ticks):
            roll = states["pose"][:, 1]
            pitch = states["pose"][:, 2]
            down = [np.sin(pitch), -np.sin(roll) * np.cos(pitch), -np.cos(roll) * np.cos(pitch)]
            self.signals.body["gravity"] = np.transpose(down)
            self.signals.body["attitude"] = (1, 0, 0, 0)
            self.signals.joint["position"] = self.signals.joint["reference"]
            states["feet_z"] = (states["feet"] * self.gradient[:, None].conj()).real - 0.34
            states["started"] = False  # The IMU's yaw is not simulated.
            self.controller.step()
            history.append(states.copy())
        return np.array(history)


def depth_inside(point, corners):
    """The distance to the nearest edge of the corners' hull, negative outside. By brute force."""
    depths = []
    for a in corners:
        for b in corners[corners != a]:
            sides = ((np.append(corners, point) - a) * np.conj(b - a)).imag / abs(b - a)
            if (sides[:-1] > -1e-12).all():
                depths.append(sides[-1])
    return min(depths)


@pytest.mark.parametrize("order", ["hind_first", "front_first"])
def test_the_planned_zmp_stays_inside_the_feet_for_any_stride_heading_and_slope(order):
    random = np.random.default_rng(0)
    count = 24
    planner = Planner(count, order=order)
    planner.blocks["crawl_shape"][:, 0] = random.uniform(0.05, 0.8, count)
    planner.blocks["crawl_shape"][:, 2:4] = random.uniform(0.2, 0.4, (count, 2))
    planner.gradient = random.uniform(0, 0.42, count) * np.exp(2j * np.pi * random.random(count))
    commands = [0, *(random.uniform(-1, 1, (count, 3)) * (0.5, 0.2, 0.5) for _ in range(2)), 0]
    history = np.concatenate([planner.walk(command, 250) for command in commands])
    assert (abs(history["com"][-1]) > 0.02).mean() > 0.8 and (history["lifted"][-1] == -1).all()

    # The ZMP is worked out from the trunk's path alone, by the cart-table equation.
    com = history["com"]
    zmp = com[1:-1] - (0.36 / 9.81) * np.diff(com, 2, axis=0) / 0.01**2
    np.testing.assert_allclose(zmp, (history["zmp"][1:-1] + history["zmp"][2:]) / 2, atol=1e-3)
    corners = history["feet"][..., [0, 1, 3, 2]]
    for lifted, place in enumerate((0, 1, 3, 2)):  # A lifted foot gives way to the middle of the diagonal.
        where = history["lifted"] == lifted
        corners[where, place] = (corners[where, place - 1] + corners[where, (place + 1) % 4]) / 2
    edges = np.roll(corners, -1, axis=-1) - corners
    assert (((history["zmp"][..., None] - corners) * edges.conj()).imag / abs(edges)).min() > 0.005


def test_the_zmp_rests_at_the_shared_incentre_and_the_log_has_its_margin():
    planner = Planner()
    planner.walk((0.1, 0, 0), 400)
    while planner.blocks["crawl_stage"][0, 0] != 2:
        planner.walk((0.1, 0, 0), 1)
    (state,) = planner.walk((0.1, 0, 0), 5)[-1]
    left_front, left_hind, right_front, right_hind = state["feet"]
    halves = ([left_front, right_front, right_hind], [left_hind, right_front, right_hind])
    first, second = (depth_inside(state["zmp"], np.array(corners)) for corners in halves)
    assert first == pytest.approx(second, abs=0.004) and second == pytest.approx(planner.blocks["zmp_margin_m"][0, 0])


@pytest.mark.parametrize(("order", "legs"), [("hind_first", [1, 0, 3, 2]), ("front_first", [0, 1, 2, 3])])
def test_six_stages_in_the_chosen_order(order, legs):
    lifted = Planner(order=order).walk((0.1, 0, 0), 210)["lifted"][:, 0]
    assert lifted[np.r_[True, np.diff(lifted) != 0]][:6].tolist() == [-1, *legs[:2], -1, *legs[2:]]


def test_a_foothold_out_of_reach_shortens_the_step():
    planner = Planner(stride_m=2.0)
    model = mujoco.MjModel.from_xml_path(str(planner.robot.beside("laikago.xml")))
    data = mujoco.MjData(model)
    knees = []
    for _ in range(500):
        (state,) = planner.walk((0.6, 0, 0), 1)[-1]
        data.qpos[:] = [0, 0, state["pose"][0], *from_rpy(*state["pose"][1:]), *planner.signals.joint["reference"][0]]
        mujoco.mj_kinematics(model, data)
        feet = np.array([data.body(name).xpos for name in planner.robot.feet])
        down = np.arange(4) != state["lifted"]
        wanted = state["feet"] - state["com"] - 0.007
        np.testing.assert_allclose((feet[:, 0] + 1j * feet[:, 1])[down], wanted[down], atol=0.004)
        knees.append(data.qpos[9::3].max())
    assert max(knees) < -0.62 and 0.5 < state["com"].real < 0.6 * 4


def test_feet_in_a_line_stop_the_robot_standing():
    planner = Planner()
    planner.states["feet"] = planner.states["feet"].real + np.array([0.0, 0.0, 0.01, 0.01])
    history = planner.walk((0.2, 0, 0), 200)
    assert (history["lifted"] == -1).all() and planner.blocks["crawl_halt"][0, 0] == NO_SUPPORT
    assert np.isfinite(planner.signals.joint["target"]).all()


def test_only_the_way_back_is_open_from_a_slope_that_is_too_steep():
    planner = Planner()
    planner.walk((0.1, 0, 0), 200)
    planner.gradient[:] = 0.6
    assert (planner.walk((0.1, 0, 0), 300)["lifted"][100:] == -1).all()
    assert planner.blocks["crawl_halt"][0, 0] == TOO_STEEP
    back = planner.walk((-0.1, 0, 0), 300)["com"].real
    assert back[-1] < back[0] - 0.1


@pytest.mark.parametrize("yaw", [0.0, 1.05, -2.5])
def test_pitch_and_roll_of_a_plane_are_not_swapped(yaw):
    attitude = from_rpy(math.radians(3), math.radians(-11), yaw)
    feet = np.array([rotate(attitude, (x, y, 0.0)) for y in (0.12, -0.12) for x in (0.22, -0.22)])
    gradient = fit_gradient(feet[:, 0] + 1j * feet[:, 1], feet[:, 2].copy(), 0j)
    assert np.degrees(slope_angles(gradient, yaw)) == pytest.approx([3, -11])


def test_a_shape_or_command_that_is_not_finite_moves_nothing_wildly():
    planner = Planner()
    planner.blocks["crawl_shape"][:] = [math.nan, math.inf, -1] * (len(SHAPE_LIMITS) // 3)
    planner.walk((0.1, 0, 0), 150)
    planner.walk((math.nan, 0, 0), 150)
    assert np.isfinite(planner.signals.joint["target"]).all()


def test_bad_parameters_and_legs_are_named():
    with pytest.raises(InputError, match=r"stride_m is 42\. Expected 0\.01 to 2"):
        Planner(stride_m=42)
    for name, cause in (("mx64quad", "two joints"), ("khr3hv", "no chain called left_front")):
        robot = replace(load_robot(name), gaits={"crawl": {**load_robot("laikago").gaits["crawl"], "rate_hz": 20}})
        with pytest.raises(InputError, match=cause):
            Controller(robot, gait_contract(robot, "crawl"), Signals(len(robot.joints)))


@pytest.mark.parametrize("seed", [0, 5])
def test_late_readings_are_not_taken_for_an_obstacle(seed):
    late = Randomization(delay_s=0.01)  # These seeds draw delays near the top of that range.
    with Session(Settings("laikago", policy="none", fast=True, seconds=4, randomize=late, seed=seed)) as session:
        assert session.run().measures["forward_m"] > 0.9


def stall_at_random(session, chance, stall_ticks):
    """After each tick, with this chance, hold the loop up until it has missed `stall_ticks` ticks."""
    random = np.random.default_rng(0)
    period_ns = session.robot.period_ns
    tick = session.loop.tick

    def tick_and_stall(deadline_ns):
        tick(deadline_ns)
        if random.random() < chance:
            session.simulation.wait_until(deadline_ns + stall_ticks * period_ns + period_ns // 2)

    session.loop.tick = tick_and_stall


@pytest.mark.parametrize(("chance", "stall_ticks"), [(0.1, 1), (0.02, 2), (0.003, 8)])
def test_missed_ticks_are_not_taken_for_a_landing_or_an_obstacle(chance, stall_ticks):
    with Session(Settings("laikago", fast=True, seconds=12, slope_deg=11)) as session:
        stall_at_random(session, chance, stall_ticks)
        outcome = session.run()
    assert outcome.missed_ticks > 30 and outcome.fault is None and not outcome.measures["fell"]
    assert outcome.measures["forward_m"] > 3.5  # The ramp ends at under 3 m.


@pytest.mark.parametrize("halt_tick", range(300, 500, 25))
def test_a_halt_lets_the_last_stride_finish_although_ticks_are_missed(halt_tick):
    with Session(Settings("laikago", policy="none", fast=True, seconds=60)) as session:
        stall_at_random(session, 0.03, 8)
        loop = session.loop
        stepping = []

        def halt_and_watch():
            if session.outcome.ticks == halt_tick:
                loop.ask(Request.HOLD)
            if loop.modes.phase == Phase.STANDING:
                stepping.append(loop.controller.gait.states["stepping"][0])
                loop.ask(Request.STOP)

        session.run(halt_and_watch)
    assert stepping == [0]
