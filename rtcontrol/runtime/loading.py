"""Loading what a run's settings name: its robot, its controllers and its command."""

import os
from pathlib import Path

from rtcontrol.controller import Choice, Controller
from rtcontrol.errors import InputError, require_extra
from rtcontrol.log.header import Header, Loaded
from rtcontrol.pipeline import Pipeline, needs_odometry
from rtcontrol.policy.command_range import describe_cautious_range, with_command_range
from rtcontrol.policy.contract import Contract
from rtcontrol.policy.file import Policy, load_policy, parse_policy
from rtcontrol.policy.goals import gait_contract, require_pose_within_limits
from rtcontrol.robot.file import load_robot
from rtcontrol.robot.frames import with_frames
from rtcontrol.robot.legs import with_legs
from rtcontrol.robot.schema import Robot
from rtcontrol.settings import Settings

MJCF_SUFFIXES = (".xml", ".mjcf")


def robot_or_model(name: str, contract: Contract | None = None, emulated: bool = False) -> Robot:
    """Load a bundled robot or a robot file, or make a robot that suits `contract` from a bare MJCF model."""
    if Path(name).suffix.lower() not in MJCF_SUFFIXES:
        return load_robot(name, emulated)
    require_extra("sim", "mujoco")
    from rtcontrol.sim.bare_model import robot_from_mjcf

    return robot_from_mjcf(Path(name), contract)


def load(settings: Settings) -> tuple[Robot, Contract, Policy | None]:
    """Load the robot, and the contract and policy file of the controller that the run starts with."""
    name = settings.policy
    policy = load_policy(name) if name and name.lower() != "none" else None
    if policy and settings.gait:
        raise InputError(f"--gait {settings.gait}: a policy file brings its own gait. Drop --gait or --policy.")
    robot = robot_or_model(settings.robot, policy.contract if policy else None, settings.backend == "emulate")
    if name is None and settings.gait is None and robot.policy and robot.policy.lower() != "none":
        policy = load_policy(robot.beside(robot.policy) if Path(robot.policy).suffix else robot.policy)
    return robot, policy.contract if policy else gait_contract(robot, settings.gait), policy


def load_choices(settings: Settings) -> tuple[Robot, list[Choice]]:
    """Load the robot and its controllers: first the one that the run starts with, then those it can switch to."""
    robot, contract, policy = load(settings)
    choices = [Choice(policy.name if policy else settings.gait or robot.gait or "stand", contract, policy)]
    # An operator who starts with a gait gets the robot's other gaits too.
    also = settings.also or (robot.gaits if settings.attended and not policy else ())
    for given in dict.fromkeys([*also, *(name for _, name in settings.switches)]):
        if given not in also and given not in robot.gaits and any(choice.name == given for choice in choices):
            continue  # A switch names a policy that is already loaded.
        new = _load_choice(robot, given)
        same_name = next((choice for choice in choices if choice.name == new.name), None)
        if same_name is None:
            choices.append(new)
        elif (same_name.policy and same_name.policy.content) != (new.policy and new.policy.content):
            if given == new.name:
                raise InputError(f"Two different controllers are called {given!r}. Rename the policy file.")
            choices.append(new._replace(name=given))
    for choice in choices:
        require_pose_within_limits(robot, choice.contract)
    choices = [choice._replace(contract=with_command_range(robot, choice.contract)) for choice in choices]
    robot = with_frames(robot, [frame for choice in choices for frame in choice.contract.frames])
    if needs_odometry(robot, [choice.contract for choice in choices]):
        robot = with_legs(robot)  # This is done now so that the log has the legs, and a replay needs no model.
    return robot, choices


def _load_choice(robot: Robot, given: str) -> Choice:
    if given in robot.gaits:
        return Choice(given, gait_contract(robot, given), None)
    try:
        policy = load_policy(given)
    except InputError as error:
        if Path(given).suffix or os.path.exists(given) or not robot.gaits:
            raise
        raise InputError(f"{error} Or name a gait of {robot.name}: {', '.join(robot.gaits)}.") from None
    return Choice(policy.name, policy.contract, policy)


def logged_choices(header: Header, where: str) -> list[Choice]:
    """Return the controllers of a recorded run. `where` begins the error message for a damaged policy."""
    return [
        Choice(loaded.name, loaded.contract, parse_policy(loaded.policy, where) if loaded.policy else None)
        for loaded in header.controllers
    ]


def header_of(settings: Settings, pipeline: Pipeline, hanging: bool) -> Header:
    """Describe a run for its log. Call this once the loop has been built, so that every signal is declared."""
    loaded = [Loaded(name, contract, policy.content if policy else None) for name, contract, policy in pipeline.choices]
    signals = pipeline.signals
    return Header.of(settings, pipeline.robot, loaded, signals.record_dtype(), [*signals.declared.values()], hanging)


def command_for_whole_run(settings: Settings, robot: Robot, controller: Controller) -> list[float] | None:
    """Return the command for the whole run, if it has one. With no operator, the default is to walk forward."""
    limits = controller.steering.limits
    if settings.command is None:
        forward = min(max(robot.forward_m_s, limits["low"][0]), limits["high"][0])
        return None if settings.attended else [forward] + [0.0] * (len(limits) - 1)
    contract = controller.contract
    if any(settings.command) and not (contract.joints or contract.gait or settings.also or settings.switches):
        raise InputError(f"--command: with no policy and no gait, {robot.name} only stands. Add --policy.")
    if len(settings.command) > len(limits):
        raise InputError(f"--command: {len(settings.command)} values, but the controller takes {len(limits)}.")
    for k, (value, low, high) in enumerate(zip(settings.command, limits["low"], limits["high"], strict=False)):
        if contract.command.cautious and not low <= value <= high:
            advice = "To go faster, give the policy the range that it was trained on: [command] range in its spec."
            reason = describe_cautious_range(controller.name or "The controller", contract)
            raise InputError(f"--command: value {k + 1} is {value:g}. {reason} {advice if contract.joints else ''}")
        if not low <= value <= high:
            raise InputError(f"--command: value {k + 1} is {value:g}. The policy was trained on {low:g} to {high:g}.")
    return [*settings.command] + [0.0] * (len(limits) - len(settings.command))
