"""The steps of `rtcontrol identify`: get recordings, fit them, score the fit on other motion, and save a good fit."""

import dataclasses
import datetime
import os
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from rtcontrol.errors import InputError
from rtcontrol.files import require_writable, write_bytes
from rtcontrol.robot.actuators import Actuators, actuators_path, write_actuators
from rtcontrol.robot.file import BUNDLED
from rtcontrol.robot.schema import Robot
from rtcontrol.robot.servos import stated_p_register
from rtcontrol.runtime.loading import MJCF_SUFFIXES, robot_or_model
from rtcontrol_tools.identify.dynamics import Track, make_track
from rtcontrol_tools.identify.fit import MIN_MOTION_RAD, fit_actuators, moved_joints, stated_values
from rtcontrol_tools.identify.playback import joint_space_world, play_back
from rtcontrol_tools.identify.plot import plot_fit
from rtcontrol_tools.identify.recording import Recording, read_recording, write_recording
from rtcontrol_tools.identify.result import Identification, Playback, judge
from rtcontrol_tools.identify.trainers import trainer_lines, trainer_values
from rtcontrol_tools.progress import progress_bar

TEST_SHARE = 0.25  # With no test files, this share at the end of each recording is kept out of the fit.
# The simulation of that test part starts this much earlier, because delayed commands from before it still act in it.
LEAD_IN_S = 0.5


def identify_from_files(name: str, sources: list[Path], tests: list[Path], output: Path | None) -> Identification:
    """Fit a robot file or a bare model to recordings."""
    robot = _load(name, emulated=False)
    for path in tests:
        if any(path.resolve() == source.resolve() for source in sources):
            raise InputError(f"{path} is given to both --from and --test. Test on motion that is not fitted.")
    fitted = [read_recording(path, robot) for path in sources]
    tested = [read_recording(path, robot) for path in tests]
    path = _output_path(robot, output, emulated=any(recording.simulated for recording in fitted))
    if not tested:
        for index, recording in enumerate(fitted):
            cut = int(np.searchsorted(recording.time_s, recording.time_s[-1] - TEST_SHARE * recording.seconds))
            fitted[index] = recording.rows(slice(cut))
            start = int(np.searchsorted(recording.time_s, recording.time_s[cut] - LEAD_IN_S))
            end = recording.rows(slice(start, None))
            tested.append(dataclasses.replace(end, name=f"the end of {recording.name}", lead_in_rows=cut - start))
    return _fit_and_save(robot, fitted, tested, path)


def identify_by_moving(name: str, emulate: bool, truth: str | None, output: Path | None) -> Identification:
    """Move the hanging robot, keep the recordings beside the result, and fit them."""
    from rtcontrol.loop.device import require_devices
    from rtcontrol_tools.bringup.bench import bench_settings
    from rtcontrol_tools.bringup.operator import require_person
    from rtcontrol_tools.identify.measure import measure
    from rtcontrol_tools.identify.rehearsal import rehearse

    if Path(name).suffix.lower() in MJCF_SUFFIXES:
        raise InputError(f"{name} is a bare model, with no devices to move. Give recordings with --from FILE.")
    settings = bench_settings(name, emulate, truth, policy="none")
    robot = _load(name, emulate)
    require_devices(robot)
    attended = require_person(emulate, "identify")
    path = _output_path(robot, output, emulate)
    fitted, tested = measure(settings, rehearse(robot), attended)
    saved = [path.with_suffix(".fit.npz"), path.with_suffix(".test.npz")]
    write_recording(saved[0], fitted)
    write_recording(saved[1], tested)
    return replace(_fit_and_save(robot, [fitted], [tested], path), recordings=list(map(str, saved)))


def _load(name: str, emulated: bool) -> Robot:
    robot = robot_or_model(name, emulated=emulated)
    if robot.model is None:
        raise InputError(f'{robot.source}: the fit needs the masses of the links. Add model = "FILE.xml".')
    return robot


def _output_path(robot: Robot, output: Path | None, emulated: bool) -> Path:
    """Return where the actuator file goes: beside the robot file if allowed, or else in the current folder."""
    if output and output.suffix.lower() != ".toml":
        raise InputError(f"--output: found {output}. Expected a name that ends in .toml.")
    if output and output.resolve() == Path(robot.source):
        raise InputError(f"--output: {output} is the robot file. Choose another name, or drop the option.")
    path = output or actuators_path(robot.source, emulated)
    if not output and (path.parent == BUNDLED.resolve() or not os.access(path.parent, os.W_OK)):
        path = Path(path.name)
    require_writable(path)
    return path


def _fit_and_save(robot: Robot, fitted: list[Recording], tested: list[Recording], path: Path) -> Identification:
    robot, p_registers = _as_recorded(robot, fitted + tested)
    stated = stated_values(robot.actuators)
    world = joint_space_world(robot, stated, robot.rate_hz)
    with progress_bar("Fitting") as progress:
        tracks = [make_track(_for_model(robot, each, p_registers), world.built) for each in fitted + tested]
        fit_tracks = tracks[: len(fitted)]
        test_tracks = tracks[len(fitted) :]
        names = moved_joints(robot, fit_tracks)
        if not names:
            raise InputError(f"--from: no joint's target moves by {MIN_MOTION_RAD} rad. Give recordings of motion.")
        if untested := [name for name in names if name not in moved_joints(robot, test_tracks)]:
            raise InputError(
                f"The fit could not be scored, as {', '.join(untested)} hardly moves in "
                f"{', '.join(each.name for each in tested)}. Give --test a recording in which every joint moves."
            )
        joints = fit_actuators(robot, world, fit_tracks, progress)
        for name in joints.keys() & p_registers.keys():
            joints[name] = replace(joints[name], p_register=p_registers[name])
        earlier = robot.actuators.joints if robot.actuators else {}
        actuators = Actuators(robot=robot.name, joints=earlier | joints)
        playbacks = [_play(robot, actuators, track) for track in test_tracks]
    servos = {name for name in joints if robot.joints[name].drive == "position"}
    gains = {name: _gains(robot, name, fit_tracks) for name in joints}
    result = replace(judge(robot, joints, playbacks), trainers=trainer_values(joints, gains, servos))
    plot = path.with_suffix(".png" if result.good else ".rejected.png")
    plot_fit(plot, result, playbacks)
    if result.good:
        origin: dict[str, str | float] = {
            "date": datetime.date.today().isoformat(),
            "fitted_to": ", ".join(each.name for each in fitted),
            "tested_on": ", ".join(each.name for each in tested),
            "error_rad": round(result.error_rad, 5),
            "ideal_error_rad": round(result.ideal_error_rad, 5),
        }
        if path.is_file():
            write_bytes(path.with_suffix(".previous.toml"), path.read_bytes())
        write_actuators(path, replace(actuators, origin=origin))
        result = replace(result, trainers_path=str(path.with_suffix(".trainers.txt")))
        write_bytes(path.with_suffix(".trainers.txt"), "\n".join([*trainer_lines(result.trainers), ""]).encode())
    is_in_use = path.resolve() in (actuators_path(robot.source, emulated) for emulated in (False, True))
    result = replace(result, emulated=any(each.simulated for each in fitted))
    return replace(result, path=str(path) if result.good else None, in_use=result.good and is_in_use, plot=str(plot))


def _as_recorded(robot: Robot, recordings: list[Recording]) -> tuple[Robot, dict[str, float]]:
    """Return the robot to fit, and the P register value that each position servo's `kp` refers to, if known.

    A model with no robot file does not say which joints are driven or are servos, so the recordings decide that.
    The P register is the proportional gain setting inside a position servo.
    """
    joints = dict(robot.joints)
    p_registers = {}
    for name, joint in robot.joints.items():
        own = [each for each in recordings if name in each.joints]
        recorded_p = next((each.p_register for each in own if each.p_register), None)
        if robot.true_state and recorded_p:
            joints[name] = replace(joint, drive="position")
        elif robot.true_state and own and joint.drive == "passive":
            has_gain = any(each.command["kp"][:, each.joints.index(name)].any() for each in own)
            joints[name] = replace(joint, drive="pd" if has_gain else "passive")
        if joints[name].drive == "position" and (p_register := _p_register(robot, name) or recorded_p):
            p_registers[name] = p_register
    return replace(robot, joints=joints), p_registers


def _p_register(robot: Robot, name: str) -> float | None:
    """Return the P register that the robot file sets for a servo, or else the one in its actuator file."""
    earlier = robot.actuators.joints.get(name) if robot.actuators else None
    return stated_p_register(robot, name) or (earlier.p_register if earlier else None)


def _for_model(robot: Robot, recording: Recording, p_registers: dict[str, float]) -> Recording:
    """Return the recording with only the model's joints, and each servo's kp scaled to the recorded P register."""
    kept = [index for index, name in enumerate(recording.joints) if robot.joints[name].simulated]
    names = [recording.joints[index] for index in kept]
    command = recording.command[:, kept]
    for column, name in enumerate(names):
        if recording.p_register and name in p_registers:
            command["kp"][:, column] *= recording.p_register / p_registers[name]
    return dataclasses.replace(
        recording,
        joints=names,
        command=command,
        position=recording.position[:, kept],
        velocity=None if recording.velocity is None else recording.velocity[:, kept],
        torque=None if recording.torque is None else recording.torque[:, kept],
    )


def _gains(robot: Robot, name: str, tracks: list[Track]) -> tuple[float, float]:
    """Return a joint's kp and kd: a position servo's own, or for any other actuator the last that were commanded."""
    track = next(track for track in tracks if name in moved_joints(robot, [track]))
    commands = track.commands[track.recording.joints.index(name)]
    last = commands[commands["kp"] > 0][-1]
    return (robot.joints[name].kp if track.recording.p_register else float(last["kp"]), float(last["kd"]))


def _play(robot: Robot, actuators: Actuators, track: Track) -> Playback:
    scored = slice(track.recording.lead_in_rows, None)
    fitted, ideal = (play_back(robot, each, track)[scored] for each in (actuators, None))
    return Playback(track.recording.rows(scored), fitted, ideal)
