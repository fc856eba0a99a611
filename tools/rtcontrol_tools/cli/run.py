"""The command `rtcontrol run`."""

import contextlib
import json as json_module
import os
import sys
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from rtcontrol.conditions import Conditions
from rtcontrol.errors import InputError
from rtcontrol.runtime.launch import early_start
from rtcontrol.settings import ALLOWED_WAIT_S, Outcome, Settings
from rtcontrol_tools.cli.ros_options import NO_ROS, RosOptions


def run(
    robot: str,
    /,
    *,
    sim: bool = False,
    emulate: bool = False,
    hardware: bool = False,
    policy: str | None = None,
    gait: str | None = None,
    also: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None,
    switch: list[tuple[float, str]] | None = None,
    command: Annotated[list[float] | None, Parameter(consume_multiple=True)] = None,
    seconds: float | None = None,
    operator: bool = False,
    gamepad: bool = False,
    read_only: bool = False,
    tune: bool = False,
    allow_wait: float = ALLOWED_WAIT_S,
    log: Path | None = None,
    json: bool = False,
    fast: bool = False,
    seed: int = 0,
    randomize: bool = False,
    slope: float = 0.0,
    stairs: float = 0.0,
    hang: bool = False,
    push: list[tuple[float, float, float]] | None = None,
    delay: float | None = None,
    gain: float | None = None,
    friction: float | None = None,
    ground_friction: float | None = None,
    extra_mass: float | None = None,
    imu_tilt: float | None = None,
    truth: str | None = None,
    view: bool = False,
    video: Path | None = None,
    ros_options: RosOptions = NO_ROS,
) -> int:
    """Run a policy or a gait on a simulated, emulated or real robot.

    Parameters
    ----------
    robot
        A bundled robot's name, a robot file, or an MJCF file (simulation only).
    sim
        Simulate the robot. This is the default.
    emulate
        Run the real drivers against emulated devices.
    hardware
        Run the real robot. It moves only when you arm it.
    policy
        A shipped policy's name, a policy file, or `none`. By default, the robot's own.
    gait
        Run one of the robot's gaits, with no policy.
    also
        Further gaits or policies to load, for the operator to switch to.
    switch
        AT NAME: after AT seconds, switch to that gait or policy. With no operator, a clip then starts. May be repeated.
    command
        VX VY YAW ..., in m/s and rad/s, for the whole run.
    seconds
        How long to run. By default until Ctrl-C, or 10 with --fast.
    operator
        Start limp and wait for keys, as on hardware.
    gamepad
        As --operator, with a gamepad too. It needs no terminal.
    read_only
        Run everything, but keep the actuators limp. A simulated robot is held in the air.
    allow_wait
        How many seconds a motion clip may play on after a halt is requested. A clip that needs longer prevents arming.
    tune
        Allow the controller to be tuned while it runs. Only hardware needs this.
    log
        Where to write the MCAP log. By default, in ~/.local/state/rtcontrol/logs.
    json
        Print the result as one JSON object.
    fast
        Simulate as fast as possible, instead of in real time.
    seed
        The random seed. The same seed gives the same result in a --fast run.
    randomize
        Add random external forces and sensor errors, and vary the masses, ground friction, gains and delay.
    slope
        Lay a ramp of this many degrees, 2 m long and 0.5 m ahead, with a platform after it.
    stairs
        Lay five steps of this height in metres, 0.3 m deep and 0.5 m ahead, with a platform after them.
    hang
        Hold the robot in the air.
    push
        AT VX VY: after AT seconds, change the base's velocity by VX and VY, in m/s. May be repeated.
    delay
        Delay every simulated actuator's commands by this many seconds.
    gain
        Make every simulated actuator give this share of the torque that it is asked for.
    friction
        Give every simulated joint this dry friction, in N m.
    ground_friction
        Give the simulated ground this coefficient of friction.
    extra_mass
        Add this many kilograms to the simulated trunk.
    imu_tilt
        Pitch the simulated IMU by this many radians.
    truth
        With --emulate: a robot file with the true ids, signs, zeros, IMU mounting and actuator file.
    view
        Show the run in a browser. A simulated run with no operator waits for the page.
    video
        Save a .gif, .webp, .mp4 or .webm of the run.
    """
    backend = chosen_backend(sim, emulate, hardware)
    if hardware and video:
        raise InputError("--video films the simulator. Drop --video or --hardware. To see a real robot, use --view.")
    if video and log and (log.absolute() == video.absolute() or os.path.exists(log)):
        raise InputError(f"--log {log}: the video is filmed from the log, which needs a new file of its own.")
    if view and fast:
        raise InputError("--view shows a run in real time. Drop --fast, or use --video.")
    bridge_settings = ros_options.bridge_settings()
    if bridge_settings and fast:
        raise InputError("--ros publishes a run in real time. Drop --fast.")
    if ros_options.ros_steer and command is not None:
        raise InputError("--command holds for the whole run, so ROS could not steer. Drop --command or --ros-steer.")
    settings = Settings(
        robot,
        backend=backend,
        policy=policy,
        gait=gait,
        also=tuple(also or ()),
        switches=tuple(switch or ()),
        command=None if command is None else tuple(command),
        seconds=seconds,
        operator=operator or gamepad or ros_options.needs_operator,
        inputs=bridge_settings.inputs if bridge_settings else (),
        read_only=read_only,
        tune=tune,
        allow_wait_s=allow_wait,
        log=None if log is None else str(log),
        fast=fast,
        seed=seed,
        randomize=randomize,
        slope_deg=slope,
        stairs_m=stairs,
        hang=hang,
        pushes=tuple(push or ()),
        truth=truth,
        conditions=Conditions(delay, gain, friction, ground_friction, extra_mass, imu_tilt),
    )
    if video:
        from rtcontrol_tools.view.video import prepare_video

        prepare_video(video, seconds)

    with contextlib.nullcontext() if fast else early_start():
        from rtcontrol_tools.teleop.terminal import run_in_terminal

        outcome = run_in_terminal(settings, view, gamepad, bridge_settings)
    print(json_module.dumps(outcome.as_dict()) if json else _summary(outcome), flush=True)
    if video and outcome.log:
        _film(outcome.log, video, outcome.seconds)
    return 1 if outcome.fault or outcome.measures.get("fell") else 0


def chosen_backend(sim: bool, emulate: bool, hardware: bool) -> Literal["sim", "emulate", "hardware"]:
    """Return the backend that --sim, --emulate or --hardware chooses. Refuse more than one of them."""
    backends = [name for name, on in (("sim", sim), ("emulate", emulate), ("hardware", hardware)) if on]
    if len(backends) > 1:
        raise InputError(f"Found --{' and --'.join(backends)}. Choose one.")
    return "hardware" if hardware else "emulate" if emulate else "sim"


def _summary(outcome: Outcome) -> str:
    lines = [f"Ran {outcome.seconds:.1f} s: {outcome.ticks} ticks, {outcome.missed_ticks} missed."]
    if walk := outcome.measures:
        lines.append(
            f"{'Fell' if walk['fell'] else 'Stayed up'}: {walk['forward_m']:.3f} m forward, {walk['lateral_m']:.3f} m "
            f"left, turned {walk['turned_rad']:.2f} rad, feet lifted {walk['foot_clearance_m'] * 1e3:.1f} mm."
        )
    if outcome.clip_error_rad is not None:
        lines.append(f"The joints were {outcome.clip_error_rad:.3f} rad from the clip, on average.")
    if outcome.fault:
        lines.append(f"Fault: {outcome.fault}")
    if outcome.log:
        lines.append(
            f"Log: {outcome.log}" + (f" ({outcome.lost_records} records lost)" if outcome.lost_records else "")
        )
    return "\n".join(lines)


def _film(log: str, video: Path, seconds: float) -> None:
    from rtcontrol.log.reader import Log
    from rtcontrol_tools.progress import open_bar
    from rtcontrol_tools.view.video import write_video

    with open_bar() as progress:
        task = progress.add_task("Filming", total=seconds)
        write_video(Log(log), video, lambda done: progress.update(task, completed=done))
    print(f"Video: {video}", file=sys.stderr)
