"""Finds, in simulation, the frames of a clip at which a walking controller can take over.

The robot walks, halts and plays the clip a few times, exactly as in a run, and its state is kept at every tested
frame. A trial puts one of those states back, pushes the robot, and switches to the walking controller
(the "walker") with a zero command.

A frame is an exit only if the walker recovers in every trial at that frame, shortly before it and shortly after it.
So an exit has a margin in time, in the robot's state, and in its velocity.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import onnx
from numpy.typing import NDArray

from rtcontrol.errors import InputError, RunError
from rtcontrol.files import refuse_to_overwrite, write_bytes
from rtcontrol.maths.attitude import gravity_in_body
from rtcontrol.policy.clip import Exits, longest_wait_s
from rtcontrol.policy.file import load_policy
from rtcontrol.runtime.loading import robot_or_model
from rtcontrol.runtime.session import Session
from rtcontrol.safety.modes import SLOW_S
from rtcontrol.safety.moves import switch_blend_s
from rtcontrol.safety.phases import Phase
from rtcontrol.settings import Settings
from rtcontrol.sim.measures import FALLEN_HEIGHT_SHARE
from rtcontrol.state import GRAVITY_M_S2
from rtcontrol_tools.export.package import package

WALK_S = (1.0, 1.7)  # How long the robot walks before each playback of the clip. This varies its starting stance.
MARGIN_S = 0.04  # How long before and after an exit the walker must also recover.
# A push is this share of sqrt(g * standing height), the speed scale of a robot's size: 0.14 m/s for a 0.8 m hip.
PUSH_SHARE = 0.05
TRIAL_S = 2.5  # How long the walker must keep the robot up.
SETTLED_SHARE = 0.4  # At the end of a trial, the tilt must be within this share of the robot's max_tilt_rad.
# The search skips ahead after each exit: by the clip's length over MAX_EXITS, kept within these times.
SPACING_S = (0.2, 1.0)
MAX_EXITS = 50
State = list[NDArray[Any]]


@dataclass(frozen=True)
class Found:
    """The result of `find_exits`."""

    exits: Exits
    frames: int  # The clip's length.
    trials: int
    longest_wait_s: float


class Playing:
    """One simulated playback of the clip. It saves the robot's states, so that the walker can be started from them."""

    def __init__(self, session: Session, stride: int, progress: Callable[[float], None]) -> None:
        """Run the session, and keep the state before every `stride`th frame and at the clip's end."""
        assert session.simulation
        self._world = world = session.simulation.world
        self._loop = loop = session.loop
        self._walker, self._clip = loop.controllers
        signals = loop.signals
        self._arrays: State = [world.qpos, world.qvel, world.batch.bind("act"), signals.output, signals.joint_command]
        self._arrays += [signals.joint, signals.body, signals.imu, signals.reading, *loop.pipeline.estimator.memories]
        self._states: dict[int, tuple[int, State]] = {}
        self.peak_torque_nm = np.zeros(len(loop.robot.joints))
        player = self._clip.player
        assert player

        def keep_state() -> None:
            if loop.modes.phase != Phase.CLIP_PLAYING:
                return
            np.maximum(self.peak_torque_nm, abs(signals.joint["torque"][0]), out=self.peak_torque_nm)
            if self._clip.step_is_due and (player.frame % stride == 0 or player.frame == player.clip.frames):
                self._states[player.frame] = (world.time_ns, [array.copy() for array in self._arrays])
                progress(player.frame / player.clip.frames)

        outcome = session.run(keep_state)
        if player.clip.frames not in self._states:
            when = f"at frame {max(self._states)} of the clip" if self._states else "before the clip began"
            raise RunError(
                f"The simulated robot failed {when}: {outcome.fault or 'it never started.'} Exits can be found only "
                "for a clip that plays to its end. Try it with `rtcontrol run`, and check it with `export --check`."
            )

    def recovers(self, frame: int, direction_rad: float) -> bool:
        """Return whether the walker stays up if it takes over at this frame, just after a push in this direction."""
        world = self._world
        loop = self._loop
        walker = self._walker
        tick = loop.signals.tick
        world.reset(np.ones(1, bool))
        world.time_ns, state = self._states[frame]
        for array, values in zip(self._arrays, state, strict=True):
            array[...] = values
        standing_m = world.built.standing_height_m
        push_m_s = PUSH_SHARE * math.sqrt(GRAVITY_M_S2 * standing_m)
        world.base_velocity[0, :2] += (push_m_s * math.cos(direction_rad), push_m_s * math.sin(direction_rad))

        tick["now_ns"] = world.time_ns
        tick["command_until_ns"] = -1
        loop.signals.blocks["command"][:] = 0
        walker.take_over(self._clip)
        lag_s = walker.contract.action.motor_lag_s
        loop.guard.aim(walker.goals, switch_blend_s(self._clip, walker), lag_s, moving=True)
        tilt_rad = 0.0
        for _ in range(round(TRIAL_S * loop.robot.rate_hz)):
            tick["now_ns"] = world.time_ns
            loop.estimate()
            walker.tick()
            if loop.guard.follow():
                return False
            world.step()
            tilt_rad = math.acos(np.clip(-gravity_in_body(world.base_attitude[0])[2], -1, 1))
            if not tilt_rad <= loop.robot.max_tilt_rad or world.trunk_heights_m()[0] < FALLEN_HEIGHT_SHARE * standing_m:
                return False
        return tilt_rad <= SETTLED_SHARE * loop.robot.max_tilt_rad and not world.diverged()[0]


def find_exits(
    policy_file: Path,
    robot: str,
    walker: str,
    output: Path,
    force: bool = False,
    progress: Callable[[float], None] = lambda share: None,
) -> Found:
    """Find a tracking policy's exits to `walker`, and write a copy in which they replace any earlier such exits.

    `walker` is a policy file, a shipped policy, or one of the robot's gaits. `progress` gets the share that is done.
    """
    policy = load_policy(policy_file)
    clip = policy.contract.clip
    if clip is None:
        raise InputError(f"{policy_file} follows no clip, so it needs no exits. Name the tracking policy first.")
    if output.suffix.lower() != ".onnx":
        raise InputError(f"-o {output}: expected a file that ends in .onnx.")
    if not force and output.resolve() != policy_file.resolve():
        refuse_to_overwrite(output, "Choose another name, or add --force.")
    rate_hz = policy.contract.rate_hz
    stride = max(round(MARGIN_S * rate_hz), 1)

    playings = []
    for number, walk_s in enumerate(WALK_S):
        with _session(robot, walker, policy_file, walk_s, clip.frames / rate_hz) as session:
            report = functools.partial(_report, progress, 0.1 * number / len(WALK_S), 0.1 / len(WALK_S))
            playings.append(Playing(session, stride, report))
    spacing_s = min(max(clip.frames / rate_hz / MAX_EXITS, SPACING_S[0]), SPACING_S[1])
    report = functools.partial(_report, progress, 0.1, 0.9)
    frames, trials = _search(playings, clip.frames, stride, round(spacing_s * rate_hz / stride), report)

    choice = session.loop.controllers[0].choice
    peaks_nm = np.max([playing.peak_torque_nm for playing in playings], axis=0).round(2).tolist()
    peak_by_joint = dict(zip(session.robot.joints, peaks_nm, strict=True))
    exits = Exits(choice.name, choice.fingerprint, session.robot.name, frames, peak_by_joint)
    others = [each for each in clip.exits if each.fingerprint != exits.fingerprint]
    clip = msgspec.structs.replace(clip, exits=[*others, exits])
    contract = msgspec.structs.replace(policy.contract, clip=clip)
    model = onnx.load_model_from_string(policy.content)
    write_bytes(output, package(model, contract, output.name, policy.clip_table).content)
    return Found(exits, clip.frames, trials, longest_wait_s(clip, rate_hz, exits.fingerprint))


def _session(robot: str, walker: str, policy_file: Path, walk_s: float, clip_s: float) -> Session:
    """Open a simulated run in which the robot walks for `walk_s`, and then plays the clip."""
    seconds = walk_s + SLOW_S + clip_s + 5.0  # The extra 5 s allow for a command's rate limit, which slows a halt.
    settings = Settings(robot, policy=walker, switches=((walk_s, str(policy_file)),), seconds=seconds, fast=True)
    if not Path(walker).suffix and walker in robot_or_model(robot).gaits:
        settings = msgspec.structs.replace(settings, policy=None, gait=walker)
    session = Session(settings)
    first = session.controller
    if first.player or not first.takes_command:
        raise InputError(f"--walker {walker}: expected a controller that takes a velocity command, and has no clip.")
    assert session.simulation
    if not session.simulation.world.base_velocity.size:
        raise InputError(f"The base of {session.robot.name} has no free joint, so it cannot fall. Give it one.")
    return session


def _search(
    playings: list[Playing], frames: int, stride: int, skip: int, progress: Callable[[float], None]
) -> tuple[list[int], int]:
    """Return the exits, and the number of trials. After each exit, the next `skip` tested frames are passed over."""
    tested = [*range(stride, frames, stride), frames]
    trials = 0

    @functools.cache
    def is_safe(index: int) -> bool:
        nonlocal trials
        for number, playing in enumerate(playings):
            trials += 1
            # The playbacks are pushed in opposite directions, which rotate by 60 degrees from one frame to the next.
            if not playing.recovers(tested[index], index * math.pi / 3 + 2 * math.pi * number / len(playings)):
                return False
        return True

    exits = []
    index = 0
    last = len(tested) - 1
    while index <= last:
        # The latest frame is tried first, because its failure also rules out the next two candidates.
        is_exit = all(is_safe(near) for near in (index + 1, index, index - 1) if 0 <= near <= last)
        if is_exit:
            exits.append(tested[index])
        progress(index / len(tested))
        index = min(index + max(skip, 1), last) if is_exit and index < last else index + 1
    return exits, trials


def _report(progress: Callable[[float], None], start: float, length: float, share: float) -> None:
    progress(start + length * share)
