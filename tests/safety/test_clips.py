"""Choosing, starting and leaving a clip, on the bench's stepped clock."""

from types import SimpleNamespace

import msgspec
import numpy as np
import pytest
from bench import JOINTS, Bench, echo_policy, linear_policy

from rtcontrol.controller import Choice
from rtcontrol.events import Code, Event
from rtcontrol.files import convert
from rtcontrol.loop.remote import Pad
from rtcontrol.policy.clip import ANCHOR_ATTITUDE, BASE_ATTITUDE, JOINT_POSITIONS, encode_table
from rtcontrol.policy.contract import Contract
from rtcontrol.policy.network import INPUT
from rtcontrol.policy.scan import declare_scan
from rtcontrol.policy.scan_grid import SCAN
from rtcontrol.runtime import controls
from rtcontrol.runtime.pad_rules import Gamepad
from rtcontrol.runtime.rerun import Rerun
from rtcontrol.safety.clip_briefing import briefing
from rtcontrol.safety.phases import CLIP_MOVES, Phase
from rtcontrol.settings import Settings
from rtcontrol.state import Mode, Request
from rtcontrol_tools.export.graph import Graph
from rtcontrol_tools.export.package import package
from rtcontrol_tools.teleop.keyboard import Keyboard

WALKER = echo_policy()
FRAMES = 200  # Four seconds.
RAMP = np.linspace(0, 1, FRAMES)


def clip_policy(exits=(50, 150, FRAMES), pitch_rad=0 * RAMP, speed_rad_s=0.0, reach_rad=1.0):
    """Its targets are the clip's joint positions, which rise steadily."""
    table = np.zeros((FRAMES, JOINT_POSITIONS + 6), np.float32)
    for column in (ANCHOR_ATTITUDE, BASE_ATTITUDE):
        table[:, column] = np.cos(pitch_rad / 2)
        table[:, column + 2] = np.sin(pitch_rad / 2)
    table[:, JOINT_POSITIONS : JOINT_POSITIONS + 3] = reach_rad * RAMP[:, None]
    table[:, JOINT_POSITIONS + 3 :] = speed_rad_s
    clip = {"frames": FRAMES, "duration_s": 4, "joints": list(JOINTS), "checksum": encode_table(table)[1]}
    if exits is not None:
        fingerprint = Choice("", WALKER.contract, WALKER).fingerprint
        clip["exits"] = [{"walker": "0", "fingerprint": fingerprint, "robot": "bench", "frames": list(exits)}]
    keys = {"rate_hz": 50, "joints": list(JOINTS), "action": {"base": "zero"}, "clip": clip}
    contract = convert(keys | {"observation": [{"terms": [{"source": "clip_joint_position"}]}]}, Contract, "test")
    graph = Graph(3)
    return package(graph.finish(graph.linear(INPUT, np.eye(3), np.zeros(3)), 3), contract, "test", table)


CLIP = clip_policy()


def chosen(clip=CLIP, **robot):
    bench = Bench(WALKER, others=[clip], **robot).reach(Mode.RUNNING, (0.3, 0, 0))
    bench.loop.switch(1)
    bench.wait()
    return bench


def playing(clip=CLIP, **robot):
    bench = chosen(clip, **robot)
    bench.wait(1.6, Request.PLAY)
    assert bench.modes.phase == Phase.CLIP_PLAYING
    return bench


def frames_of(records):
    frames = records["clip_status"][:, 0]
    return frames[frames >= 0]


def events(bench, code):
    return [notice for notice in bench.notices if isinstance(notice, Event) and notice.code == code]


def test_choosing_starts_nothing_and_playing_needs_a_recent_choice():
    bench = chosen()
    records = bench.wait(16)
    assert not records["tick"]["controller"].any()
    assert records["command"][-1, 0] == 0.3
    bench.wait(request=Request.PLAY)
    assert bench.loop.refusal.cause.code == Code.NO_CLIP_CHOSEN
    for index in (1, 0):  # Choosing the walker again withdraws the choice.
        bench.loop.switch(index)
        bench.wait()
    bench.wait(request=Request.PLAY)
    assert bench.modes.phase == Phase.RUNNING


def test_the_walker_halts_then_every_frame_plays_once_and_the_walker_returns():
    bench = chosen()
    bench.wait(0.1, Request.PLAY)
    bench.loop.steer((0.3, 0, 0))
    records = bench.wait(6)
    halting = records[records["tick"]["phase"] == Phase.CLIP_SLOWING]
    assert len(halting) == 140
    assert not halting["command"].any()
    assert frames_of(records).tolist() == np.repeat(np.arange(FRAMES), 2).tolist()
    assert (bench.modes.phase, bench.modes.controller.index) == (Phase.RUNNING, 0)
    assert abs(np.diff(records["joint_command"]["position"], axis=0)).max() < 0.08
    bench.wait(request=Request.PLAY)  # The choice has been used up.
    assert bench.loop.refusal.cause.code == Code.NO_CLIP_CHOSEN


def lose_operator(bench):
    bench.loop.steer((), bench.time_ns)


def overheat(bench):
    bench.reading["temperature_c"] = 90


def drain(bench):
    bench.signals.battery_v[:] = 5


@pytest.mark.parametrize(
    ("cause", "then"),
    [
        (lambda bench: bench.loop.ask(Request.HOLD), Phase.SLOWING),
        (lambda bench: bench.loop.ask(Request.QUIT), Phase.PARK_SLOWING),
        (lose_operator, Phase.SLOWING),
        (overheat, Phase.PARK_SLOWING),
        (drain, Phase.PARK_SLOWING),
    ],
)
def test_each_reason_to_halt_leaves_at_the_next_exit_and_replays(cause, then):
    bench = playing()
    bench.wait(1)
    cause(bench)
    records = bench.wait(3)
    assert frames_of(records).max() == 149
    after = records["tick"][records["clip_status"][:, 0] < 0][0]
    assert (after["phase"], after["controller"]) == (then, 0)
    countdown = [event.values["seconds"] for event in events(bench, Code.LEAVING_CLIP)]
    assert countdown
    assert np.ceil(countdown).tolist() == list(range(len(countdown), 0, -1))
    whole = np.frombuffer(b"".join(bench.records), records.dtype)
    replayed = Rerun(bench.header(), bench.loop.pipeline.choices).play(whole)
    assert replayed["joint_command"].tobytes() == whole["joint_command"].tobytes()
    assert replayed["tick"]["phase"].tolist() == whole["tick"]["phase"].tolist()


def test_the_safe_stop_does_not_wait():
    bench = playing()
    bench.wait(1.2)
    bench.wait(request=Request.HOLD)
    assert bench.wait(request=Request.STOP)["tick"]["phase"].tolist() == [Phase.STOPPING]


@pytest.mark.parametrize("request_", [Request.HOLD, Request.PARK])
def test_a_halt_before_the_first_frame_calls_the_clip_off(request_):
    bench = chosen()
    bench.wait(1, Request.PLAY)
    assert not len(frames_of(bench.wait(5, request_)))


def test_missed_ticks_do_not_pass_an_exit_by():
    for missed in range(2, 9):
        bench = playing()
        bench.wait(request=Request.HOLD)
        while bench.loop.controllers[1].player.frame < 48:
            bench.wait()
        bench.time_ns += missed * 10**7
        bench.loop.skip(missed)
        bench.wait(0.06)
        assert bench.modes.phase == Phase.SLOWING, missed
        assert bench.modes.controller.index == 0


@pytest.mark.parametrize(("exits", "in_charge"), [(None, 0), ([50], 1)])
def test_with_no_exit_ahead_a_halt_waits_for_the_end(exits, in_charge):
    """A walker that is known to fail at the end does not get the robot."""
    bench = playing(clip_policy(exits))
    bench.wait(1.2)
    assert frames_of(bench.wait(3, Request.HOLD)).max() == FRAMES - 1
    assert bench.modes.controller.index == in_charge


def test_alone_it_waits_on_the_first_frame_and_stays_on_the_last():
    bench = Bench(CLIP).reach(Mode.RUNNING)
    assert set(frames_of(bench.wait(2))) == {0}
    for _ in range(2):
        bench.loop.switch(0)
        bench.loop.steer(())
        assert frames_of(bench.wait(5, Request.PLAY))[5] < 5
        bench.loop.steer((), bench.time_ns)
        assert set(frames_of(bench.wait(2))) == {FRAMES - 1}
    assert set(frames_of(bench.wait(3, Request.HOLD))) == {FRAMES - 1}
    assert bench.modes.phase == Phase.BALANCING


@pytest.mark.parametrize("follows", [True, False])
def test_a_fall_is_judged_against_the_clips_tilt(follows):
    pitch_rad = 1.4 * np.sin(np.pi * RAMP) ** 2
    bench = playing(clip_policy(pitch_rad=pitch_rad), imu={"attitude": "device"}, connect=stand_upright)
    while bench.modes.phase in CLIP_MOVES:
        angle = follows * pitch_rad[min(bench.loop.controllers[1].player.frame, FRAMES - 1)]
        bench.imu["attitude"] = (np.cos(angle / 2), 0, np.sin(angle / 2), 0)
        bench.wait()
    assert (bench.modes.cause is None) == follows
    bench.imu["attitude"] = (np.cos(0.7), 0, np.sin(0.7), 0)
    bench.wait(0.1)
    assert bench.modes.cause.code == Code.FALL


def stand_upright(signals):
    signals.imu["attitude"] = (1, 0, 0, 0)


def test_a_target_past_a_limit_becomes_torque_that_fades_before_the_limit():
    bench = playing(clip_policy(reach_rad=4.0))
    bench.obeys = False
    bench.wait(2.8)
    for position_rad, share in ((1.0, 1.0), (1.925, 0.5), (2.0, 0.0), (2.1, 0.0)):
        bench.reading["position"] = position_rad
        record = bench.wait(0.02)[-1]
        excess_rad = record["joint"]["target"][0] - 2
        assert excess_rad > 0.8
        assert record["joint_command"]["position"].tolist() == [2, 2, 2]
        torque_nm = 10 * excess_rad * share
        assert record["joint_command"]["torque"] == pytest.approx([0, torque_nm, torque_nm])
    bench.reading["position"] = 1.0
    bench.answers[:] = False
    assert not bench.wait(0.04)[-1]["joint_command"]["torque"].any()

    walking = Bench(WALKER)
    walking.reach(Mode.RUNNING, (3, 3, 3)).obeys = False
    walking.reading["position"] = 1.0
    assert not walking.wait(0.1)["joint_command"]["torque"].any()


def test_a_clip_that_starts_lying_is_not_started():
    bench = chosen(clip_policy(pitch_rad=1.5 - RAMP))
    bench.wait(request=Request.PLAY)
    assert bench.loop.refusal.cause.code == Code.CLIP_STARTS_TILTED


def test_the_briefing_names_the_wait_and_the_limits():
    def told(clip, allowed_s=2.0, walker=WALKER):
        choices = [Choice("walk", walker.contract, walker), Choice("kick", clip.contract, clip)]
        return tuple(map(" ".join, briefing(Bench().robot, choices, allowed_s)))

    assert told(CLIP) == ("A halt switches from the clip kick to walk within 2.00 s.", "")
    assert "--allow-wait 3" in told(clip_policy([50, 151, FRAMES]))[1]
    assert not told(clip_policy([50, 151, FRAMES]), 3.0)[1]
    notes, objections = told(CLIP, walker=echo_policy(description="another walker"))
    assert "has no exits to walk" in notes
    assert "4.00 s" in objections
    notes = told(clip_policy(speed_rad_s=6, reach_rad=2.5))[0]
    assert "servo by 0.50 rad at 3.98 s" in notes
    assert "motor 6.0 of 5 rad/s" in notes
    assert "starts in motion" in notes


class Desk:
    """Stands where the Supervisor would, for the keyboard and the gamepad."""

    command_width = 3
    tunable = ()

    def __init__(self, monkeypatch):
        self.bench = bench = Bench(WALKER, others=[CLIP]).reach(Mode.RUNNING)
        self.header = msgspec.structs.replace(bench.header(), settings=Settings("bench", operator=True))
        self.ask = bench.loop.ask
        self.switch = lambda name: bench.loop.switch(int(name))
        self.steer = lambda command: bench.loop.steer(command, bench.time_ns)
        monkeypatch.setattr(controls, "time", SimpleNamespace(monotonic=lambda: bench.time_ns / 1e9))
        self.pad = Pad("pad", (0.0,) * 6, frozenset())
        shared = controls.Controls(self, bench.notes.append)
        self.gamepad = Gamepad(shared, lambda: self.pad)
        self.keys = Keyboard(shared)

    mode = property(lambda self: self.bench.modes.mode)
    phase = property(lambda self: self.bench.modes.phase)
    latest = property(lambda self: np.frombuffer(self.bench.records[-1], self.bench.signals.record_dtype())[0])

    def wait(self, seconds, *buttons):
        if self.pad:
            self.pad = self.pad._replace(buttons=frozenset(buttons))
        for _ in range(round(seconds / 0.03)):
            self.gamepad.poll(self.bench.time_ns / 1e9)
            self.keys.press("")
            self.bench.wait(0.03)


def test_keys_choose_and_then_play_to_the_end(monkeypatch):
    desk = Desk(monkeypatch)
    for keys in ("p", "2", "wp"):
        desk.keys.press(keys)
        desk.wait(0.1)
        assert desk.phase == Phase.RUNNING
    desk.keys.press("p")
    desk.wait(5.4)
    assert desk.phase == Phase.CLIP_PLAYING
    desk.wait(0.3)
    assert desk.phase == Phase.RUNNING


def test_a_gamepad_needs_a_long_press_and_its_loss_leaves_the_clip(monkeypatch):
    desk = Desk(monkeypatch)
    for seconds, *buttons in [(0.1,), (0.1, "right"), (0.1,), (0.6, "rb"), (0.1,), (1.5, "rb", "lb"), (0.1,)]:
        desk.wait(seconds, *buttons)
    assert desk.phase == Phase.RUNNING
    desk.wait(1.2, "rb")
    desk.wait(2.6)
    assert desk.phase == Phase.CLIP_PLAYING
    desk.pad = None
    desk.wait(0.1)
    assert desk.phase == Phase.CLIP_LEAVING


def test_a_walker_whose_scan_was_lost_during_the_clip_is_halted_at_the_clips_end():
    grid = {"x_m": [-0.1, 0.1], "y_m": [-0.1, 0.1], "fastest": "x", "points": [2, 2]}
    terms = [{"source": "command"}, {"source": "height_scan", "grid": grid, "missed": 0.0}]
    walker = linear_policy({"joints": list(JOINTS), "observation": [{"terms": terms}]}, np.eye(3, 7))

    def connect(signals):
        declare_scan(signals, walker.contract.scan, "the program", 5.0)

    bench = Bench(walker, others=[clip_policy(exits=None)], connect=connect).reach(Mode.HOLDING)
    bench.loop.supply(SCAN, np.full(4, 0.4), bench.time_ns)  # It expires while the clip plays.
    bench.wait(0.3, Request.RUN)
    bench.loop.switch(1)
    bench.wait(0.1, Request.PLAY)
    bench.loop.steer((0, 0, 0))
    phases = bench.wait(7)["tick"]["phase"]
    assert Phase.CLIP_PLAYING in phases and phases[-1] == Phase.BALANCING and bench.modes.controller.index == 0
