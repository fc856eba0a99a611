"""One seed of `make soak` for each robot, and planted bugs that the judge must find."""

import contextlib

import pytest
from drivers.bench import Bench
from soak.judge import breaches, judge
from soak.robots import line_up
from soak.run import SoakRun
from soak.trace import Trace

from rtcontrol.events import Code, Event, event, message
from rtcontrol.log.writer import Recorder
from rtcontrol.loop.mailbox import Mailbox
from rtcontrol.runtime.rerun import Rerun
from rtcontrol.safety import guard
from rtcontrol.safety.coupled import CoupledGuard
from rtcontrol.safety.guard import Guard
from rtcontrol.safety.moves import Moves
from rtcontrol.state import Drive, Mode, Request
from rtcontrol_drivers.dynamixel.driver import Servos

LATE_TICKS = 7  # More than a command's latency, and less than a watchdog's timeout.


@pytest.fixture(scope="module")
def robots(tmp_path_factory):
    return line_up(tmp_path_factory.mktemp("robots"))


def test_runs_with_random_faults_keep_every_promise(robots, tmp_path):
    for seed, robot in enumerate(robots.values()):
        run = SoakRun(seed, tmp_path / f"{seed}.mcap", **robot).play()
        assert judge(run) == [], "\n".join([robot["robot"], *run.history])


def test_a_stop_while_an_ethercat_drive_fades_in_freezes_its_target(robots):
    with contextlib.closing(Bench(robots["ethercat-position"]["robot"])) as bench:
        bench.arm().run(1, until=lambda: bench.far_end["kp"].all())
        bench.run(0.03)
        bench.ask(Request.STOP, 0.02)
        targets = bench.far_end["position"].copy()
        bench.run(0.2)
        assert bench.far_end["kp"].all() and (bench.far_end["position"] == targets).all()


@pytest.mark.parametrize(
    ("name", "seed"),
    [
        pytest.param("unitree-g1-tracking", 11054, id="a clip's feed-forward torque keeps to the limit"),
        pytest.param("ethercat-position", 12054, id="clearing a fault releases the drives at once"),
        pytest.param("dynamixel-1", 12104, id="a servo that missed the stop does not jump when it is back"),
        pytest.param("teensy-ics", 12335, id="a new command just after missed ticks replays"),
        pytest.param("can-MiniCheetah", 14119, id="a device's failure while a pose is confirmed replays"),
        pytest.param("dynamixel-1", 15184, id="a stop does not freeze a servo at a target that was never sent"),
        pytest.param("khr3hv", 17918, id="a flipped bit in a Kondo's reply does not make it jump at arming"),
        pytest.param("dynamixel-2", 19402, id="a servo that comes back during a set-up is released at once"),
        pytest.param("ethercat-position-tracking", 51540, id="a drive goes limp before other devices are set up"),
        pytest.param("ethercat-position", 51614, id="a drive that has just come on does not chase a pushed joint"),
        pytest.param("laikago", 53193, id="a command is not sent once a stall has made its readings stale"),
        pytest.param("khr3hv", 54912, id="a Kondo that missed the e-stop is freed when it is back"),
        pytest.param("unitree-go2", 63959, id="a state that waited out a stall does not hide an outage"),
        pytest.param("can-RS02-coupled-pushing", 63972, id="feed-forward does not hide a kp term past the limit"),
        pytest.param("can-RS02-coupled-tracking", 66248, id="nor does it in a blend away from a clip"),
        pytest.param("feetech-tracking", 76821, id="a send that stalls and fails sends no servo back"),
        pytest.param("unitree-g1-manual", 83065, id="a stall does not hide that the IMU froze as it began"),
        pytest.param("drafted-dog-scanning", 20983, id="a stall within a tick does not change the scan that is logged"),
    ],
)
def test_a_run_that_once_showed_a_bug(robots, name, seed, tmp_path):
    assert judge(SoakRun(seed, tmp_path / "run.mcap", **robots[name]).play()) == []


def scaled_limits(**factors):
    def specs(right, robot):
        table = right(robot)
        for key, factor in factors.items():
            table[key] *= factor
        return table

    return guard, "joint_specs", specs


def start_beside_the_joint(right, self, goals):
    right(self, goals)
    self._signals.joint_command["position"] += 0.03


def halt_late(right, self, drive, *more):
    """Keep the last command for the first ticks of a stop."""
    self.late_ticks = getattr(self, "late_ticks", 0) + (drive != Drive.OFF)
    if drive == Drive.OFF or self.late_ticks > LATE_TICKS:
        right(self, drive, *more)


def let_go_late(right, self, drive):
    self.late_ticks = LATE_TICKS if drive == Drive.ON else getattr(self, "late_ticks", 0) - (drive != Drive.STOP)
    right(self, Drive.STOP if drive != Drive.ON and self.late_ticks > 0 else drive)


def shift_at_the_stop(right, self):
    """Put a servo's target farther from its joint than a stop may."""
    self._signals.joint_command["position"] = self._signals.joint["position"] + 0.15


def creep_after_the_stop(right, self, *more):
    self._signals.joint_command["position"] += 0.001
    right(self, *more)


def step_on_the_ramp(step_rad):
    """Begin lowering with a step. It is less than a stop may move a target, or than a limited joint may drag one."""

    def aim(right, self, goals, *more, **keys):
        right(self, goals, *more, **keys)
        if self._signals.tick["mode"][0] == Mode.LOWERING:
            self._plans["origin"]["position"] += step_rad

    return Guard, "aim", aim


def arm_when_cleared(right, self, request):
    right(self, request)
    if request == Request.ACKNOWLEDGE:
        right(self, Request.ARM)


def stop_for(cause):
    return Moves, "start_controller", lambda right, self, blend: self._situation.stop(cause)


def drop_events(right, self, item):
    return isinstance(item, Event) or right(self, item)


def forget_requests(right, self, records):
    records = records.copy()
    records["tick"]["request"] = Request.NONE
    return right(self, records)


def nothing(*arguments):
    pass


A_FALL = event(Code.FALL, tilt_deg=74, limit_deg=50)
# Each bug lies just beyond one of the judge's allowances. A row has what the judge must say, the rig, and the bug:
# an owner, its function, and what is called in that function's place.
BUGS = {
    "a late stop": ("is left driving", "can-RS02", Guard, "halt", halt_late),
    "a late stop with no watchdog": ("is left driving", "can-AK80-9", Guard, "halt", halt_late),
    "a late release": ("is on while the run says that it is off", "dynamixel-1", Servos, "send", let_go_late),
    "a creeping target": ("goes on moving after a stop", "dynamixel-1", Guard, "halt", creep_after_the_stop),
    "a stop that moves a joint": ("jumps, at", "dynamixel-1", Guard, "freeze_servos", shift_at_the_stop),
    "no warning": ("with no word of it", "dynamixel-1", SoakRun, "_keep_event", nothing),
    "arming by itself": ("comes on though nobody armed it", "dynamixel-1", Mailbox, "ask", arm_when_cleared),
    "a servo's start": ("jumps as it comes on", "dynamixel-1", Guard, "start_from_state", start_beside_the_joint),
    "a motor's start": ("jerks as it comes on", "can-DM4310", Guard, "start_from_state", start_beside_the_joint),
    "a servo's speed": ("jumps, at", "dynamixel-1", *scaled_limits(max_speed=2.5)),
    "a step on a ramp": ("jumps on a ramp", "can-RS02", *step_on_the_ramp(0.04)),
    "the same on a Teensy": ("jumps on a ramp", "teensy-dynamixel", *step_on_the_ramp(0.1)),
    "an angle limit": ("is sent past its limit", "dynamixel-1", *scaled_limits(low=1.02, high=1.02)),
    "a torque limit": ("is asked for too much torque", "can-DM4310", *scaled_limits(max_torque=1.06)),
    "a spring's torque limit": ("is asked for too much torque", "can-RS02", *scaled_limits(max_torque=1.3)),
    "a needless stop": ("stops for no reason", "dynamixel-1", *stop_for(message("no reason."))),
    "a fall while upright": ("stops for no reason", "dynamixel-1", *stop_for(A_FALL)),
    "lost events": ("is not whole", "dynamixel-1", Recorder, "add", drop_events),
    "lost requests": ("does not replay", "dynamixel-1", Rerun, "play", forget_requests),
}


@pytest.mark.parametrize("bug", BUGS)
def test_the_judge_finds_a_bug_just_beyond_each_allowance(robots, bug, monkeypatch, tmp_path):
    words, name, owner, function, wrong = BUGS[bug]
    right = getattr(owner, function)
    monkeypatch.setattr(owner, function, lambda *arguments, **keys: wrong(right, *arguments, **keys))
    runs = (SoakRun(seed, tmp_path / f"{seed}.mcap", **robots[name]).play() for seed in range(100))
    assert any(words in found for run in runs for found in judge(run))


def pushed_while_rising(robot, log, speed_rad_s):
    """A run whose only mishap is one push on the knee, which shares two motors with the ankle."""
    run = SoakRun(0, log, **robot)
    run.world.qpos[0, 0] = -0.9  # From far away the ramp is fast, so the knee lags and its spring is loaded.
    run.mishaps.strike = nothing
    run._end = lambda: run.requests.extend([Request.STOP, Request.QUIT])

    def push_in_mid_ramp():
        rising_s = [at_s for at_s, mode, _ in run.reported if mode == Mode.RISING]
        if rising_s and run.now_s > rising_s[0] + 1:
            run.world.qvel[0, 0] = -speed_rad_s
        else:
            run.at(run.now_s + 0.05, push_in_mid_ramp)

    run.at(0, push_in_mid_ramp)
    return run.play()


@pytest.mark.parametrize(
    ("push_rad_s", "extra_drag_rad", "is_bug"),
    [
        pytest.param(4.5, 0.0, False, id="a joint at its torque limit drags both motors' targets"),
        pytest.param(4.5, 0.3, True, id="it drags them farther than its damping accounts for"),
        pytest.param(1.0, 0.04, True, id="a joint within its torque limit drags them"),
    ],
)
def test_shared_motors_may_be_dragged_only_by_a_joint_at_its_limit(
    robots, push_rad_s, extra_drag_rad, is_bug, monkeypatch, tmp_path
):
    right = CoupledGuard.__init__

    def build(self, robot, signals, settings, follow, halt):
        def follow_and_drag():
            result = follow()
            if signals.joint["velocity"][0, 0] < -0.5:
                signals.joint_command["position"][0, 0] -= extra_drag_rad
            return result

        right(self, robot, signals, settings, follow_and_drag, halt)

    monkeypatch.setattr(CoupledGuard, "__init__", build)
    run = pushed_while_rising(robots["can-RS02-coupled"], tmp_path / "run.mcap", push_rad_s)
    found = judge(run)
    assert any("jumps on a ramp" in words for words in found) if is_bug else found == []
    if not is_bug:  # The motors' own limits do not account for this run's drag.
        trace = Trace(run)
        trace.dragged_by_joints = 0.0
        assert dict(breaches(trace))["jumps on a ramp"].any()
