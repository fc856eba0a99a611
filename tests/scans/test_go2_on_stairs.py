"""Isaac Lab's public rough-terrain policy on its stairs, which lie from x = 1.5 to 4.8 m.

The judge reads MuJoCo's true state. With RTCONTROL_FULL_STOPS=1, each test has all its seeds and places.
"""

import os

import numpy as np
import onnx
import pytest
from msgspec.structs import force_setattr, replace

from rtcontrol.events import Code, Event
from rtcontrol.policy.contract import Term
from rtcontrol.policy.file import load_policy
from rtcontrol.runtime.session import Session
from rtcontrol.safety.phases import Phase
from rtcontrol.settings import Settings
from rtcontrol.sim.rays import SimulatedScan
from rtcontrol.state import Mode, Request
from rtcontrol_tools.export.package import package

FULL = bool(os.environ.get("RTCONTROL_FULL_STOPS"))
SEEDS = range(10) if FULL else [1]
PLACES_M = np.arange(1.2, 5.01, 0.1) if FULL else [2.0, 4.3]
FORWARD = [0.6, 0, 0]


def operate(settings, script):
    """Run a session under a generator that acts before each tick. Returns why it fell, and the events' codes."""
    force_setattr(settings, "operator", True)  # Unlike a person, a generator keeps up with --fast.
    codes = []
    with Session(settings, post=lambda notice: isinstance(notice, Event) and codes.append(notice.code)) as session:
        loop = session.loop

        def whole_script():
            loop.ask(Request.ARM)
            yield from until(session, lambda: loop.modes.phase == Phase.HOLDING)
            loop.ask(Request.RUN)
            yield from script(session, loop, session.simulation.world)

        session.pacer.start()
        for _ in whole_script():
            session.pacer.sleep()
            session.pacer.tick()
            assert not loop.refusal and not loop.modes.fault, (loop.refusal, loop.modes.fault)
        return session.simulation.measures.fall(), codes


def wait(session, seconds, command=None):
    for _ in range(round(seconds * session.robot.rate_hz)):
        if command:
            session.loop.steer(command)
        yield


def until(session, done, command=None):
    for _ in wait(session, 30, command):
        if done():
            return
        yield
    raise TimeoutError


def test_the_export_matches_the_trace_and_names_a_wrong_order(cli, go2, tmp_path):
    case, _, _ = go2
    export = ("export", case / "policy.onnx", "--spec", case.name, "-o", tmp_path / "go2.onnx", "--force", "--check")
    errors = cli(*export, case / "trace.npz", "--json").json["check"]["errors"]
    assert max(errors[name] for name in ("scan_points", "observation", "action", "joint_target")) < 1e-4

    arrays = dict(np.load(case / "trace.npz"))
    arrays["scan_points"] = arrays["scan_points"].reshape(11, 17, 2).transpose(1, 0, 2)
    np.savez(tmp_path / "other.npz", **arrays)
    assert 'fastest = "y"' in cli(*export, tmp_path / "other.npz").err


def test_simulated_rays_give_the_heights_of_the_trace(go2):
    case, policy, _ = go2
    trace = np.load(case / "trace.npz")
    with Session(Settings(str(case / "model.xml"), policy=policy, fast=True)) as session:
        world = session.simulation.world
        assert session.signals.blocks["height_scan"].shape == (1, load_policy(policy).contract.scan.grid.size)
        for qpos, heights_m in zip(trace["qpos"][::10], trace["height_scan"][::10], strict=True):
            world.qpos[0] = qpos
            world.read()
            np.testing.assert_allclose(session.signals.blocks["height_scan"][0], heights_m, atol=1e-6)


def test_it_crosses_the_stairs(go2):
    case, policy, _ = go2
    crossed = 0
    seeds = range(10) if FULL else range(3)
    for seed in seeds:
        settings = Settings(str(case / "model.xml"), policy=policy, fast=True, seconds=15, command=(0.6, 0, 0))
        with Session(settings) as session:
            world = session.simulation.world
            world.qpos[0, 7:] += np.random.default_rng(seed).uniform(-0.02, 0.02, 12)
            world.batch.forward()
            world.read()
            outcome = session.run()
            crossed += not (outcome.measures["fell"] or outcome.fault) and world.base_position[0, 0] > 4.8
    assert crossed >= len(seeds) - 1


@pytest.mark.parametrize("place_m", PLACES_M)
@pytest.mark.parametrize("how", ["lost scan", "halt"])
def test_it_stays_up_wherever_it_is_halted(go2, place_m, how):
    _, policy, robot = go2

    def script(session, loop, world):
        yield from until(session, lambda: world.base_position[0, 0] > place_m, FORWARD)
        if how == "halt":
            loop.ask(Request.HOLD)
        else:
            world.after_read[:] = [
                hook for hook in world.after_read if not isinstance(getattr(hook, "__self__", None), SimulatedScan)
            ]
        yield from wait(session, 10 if FULL else 4, FORWARD)
        assert loop.modes.phase == Phase.BALANCING

    fall, codes = operate(Settings(robot, policy=policy, fast=True), script)
    assert fall is None
    assert codes.count(Code.SCAN_LOST) == (how == "lost scan")


@pytest.fixture(scope="module")
def blind_policy(go2, tmp_path_factory):
    """The same network with a constant in place of its scan. It too stands with its feet close together."""
    contract = load_policy(go2[1]).contract
    *terms, scan = contract.observation[0].terms
    level_ground = Term("constant", values=[0.36 - scan.offset] * scan.grid.size)
    contract = replace(contract, observation=[replace(contract.observation[0], terms=[*terms, level_ground])])
    path = tmp_path_factory.mktemp("blind") / "blind.onnx"
    path.write_bytes(package(onnx.load(go2[1]), contract, "blind").content)
    return str(path)


@pytest.mark.parametrize("blind", [False, True])
@pytest.mark.parametrize("randomize", [False, True] if FULL else [True])
@pytest.mark.parametrize("seed", SEEDS)
def test_the_drafted_robot_halts_and_parks_on_level_ground(go2, blind_policy, seed, randomize, blind):
    _, policy, robot = go2
    policy = blind_policy if blind else policy
    walk_s = 0.6 + 0.4 * np.random.default_rng(seed).random()  # It stays short of the stairs.
    climbs_m_s = []

    def script(session, loop, world):
        yield from wait(session, walk_s, [0.5, 0, 0])
        loop.ask(Request.HOLD)
        yield from wait(session, 3)
        assert loop.modes.mode == Mode.HOLDING
        loop.ask(Request.RUN)
        yield from wait(session, walk_s, [0.5, 0, 0])
        if seed % 2:  # Park from a halt in half of the seeds, and from a walk in the others.
            loop.ask(Request.HOLD)
            yield from wait(session, 3)
        loop.ask(Request.PARK)
        yield from until(session, lambda: loop.modes.mode == Mode.HOLDING)
        for _ in until(session, lambda: loop.modes.mode == Mode.OFF):
            climbs_m_s.append(world.base_velocity[0, 2])
            yield

    fall, codes = operate(Settings(robot, policy=policy, fast=True, seed=seed, randomize=randomize), script)
    assert fall is None and Code.AWAITING_SUPPORT not in codes
    assert min(climbs_m_s) > -0.3


def test_a_clean_log_replays_and_raises_no_problem(cli, go2, tmp_path):
    _, policy, robot = go2
    log = tmp_path / "run.mcap"
    run = cli("run", robot, "--policy", policy, "--fast", "--seconds", 15, "--command", 0.6, 0, 0, "--log", log)
    assert run.status == 0, run.out
    assert "bit for bit" in cli("replay", log).out
    findings = cli("report", log, "--json").json["logs"][0]["findings"]
    assert [finding for finding in findings if finding["severity"] == "problem"] == []
