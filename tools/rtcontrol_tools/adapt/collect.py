"""Collects training examples for the predictor, from simulated robots that run the current adapted policy."""

import math

import msgspec
import numpy as np

from rtcontrol.controller import Choice
from rtcontrol.errors import RunError
from rtcontrol.robot.schema import Robot
from rtcontrol.state import Floats, Mask
from rtcontrol_tools.adapt.predictor import Examples
from rtcontrol_tools.adapt.shortfall import Shortfall
from rtcontrol_tools.adapt.wrapper import Layout
from rtcontrol_tools.margins.fleet import SENSOR_NOISE, Fleet, seconds_for

RANDOMIZATION = msgspec.structs.replace(SENSOR_NOISE, mass_spread=0.1, friction_spread=0.3, gain_spread=0.05)
SECONDS = 6.0  # The simulated time for each robot, in each round of training.
MILDER_SHARE = 0.35  # The share of robots that get actuators between the identified and near-ideal ones.
# The shortest delay of those robots, as a share of the identified delay. It is well under 0.5, so that the final test
# with half the delay lies inside the range of the training data.
LEAST_DELAY_SHARE = 0.35
DELAY_SPREAD = 0.1  # Each delay is multiplied by a random factor of 1 +- this, because a bus's delay varies.
MAX_BACKLASH_RAD = 0.02  # Identification does not measure backlash, so up to this much is added to each joint.
COMMAND_EVERY_S = 2.5  # The mean time between two commands.
STANDING_SHARE = 0.15  # The share of the commands that ask the robot to stand.
PUSH_EVERY_S = 2.0  # The mean time between two pushes.
MAX_PUSH = 0.2  # The largest change of the base's velocity in a push, as a share of sqrt(g x standing height).
# The standard deviation of the noise on the joint targets. Without noise, each action would be a function of the
# state, and the predictor could not separate the effect of the action from the effect of the state.
TARGET_NOISE_RAD = 0.015


def collect(robot: Robot, choice: Choice, layout: Layout, robots: int, seed: int, threads: int) -> Examples:
    """Run robots with random commands, pushes and actuators, and return what happened one delay after each step."""
    fleet = Fleet(robot, choice, robots, seed, randomization=RANDOMIZATION, threads=threads)
    world = fleet.world
    controller = fleet.controller
    random = world.random
    assert world.actuators
    shortfall = Shortfall(world, layout.original)
    joints = shortfall.joints
    rate_hz = choice.contract.rate_hz
    rad_per_action = layout.rad_per_action
    noise_per_action = TARGET_NOISE_RAD / np.where(rad_per_action, abs(rad_per_action), np.inf)
    limits = controller.steering.limits[:3]
    commands = np.zeros((robots, 3))
    episodes = np.zeros(robots, int)

    recorded: dict[str, list[Floats]] = {}
    fallen = np.ones(robots, bool)
    for _ in range(round(seconds_for(choice.contract, SECONDS) * rate_hz)):
        if fallen.any():
            fleet.reset(fallen)
            _vary_actuators(fleet, shortfall, fallen)
            fleet.start(fallen)
            episodes = episodes + fallen
            shortfalls = shortfall.of_each_robot()
        steered = fallen | (random.random(robots) < 1 / (COMMAND_EVERY_S * rate_hz))
        drawn = random.uniform(limits["low"].clip(-10), limits["high"].clip(max=10), (robots, len(limits)))
        drawn *= random.random((robots, 1)) ** 0.5 * (random.random((robots, 1)) > STANDING_SHARE)
        commands[steered, : len(limits)] = drawn[steered]
        fleet.steer(commands)
        pushed = random.random(robots) < 1 / (PUSH_EVERY_S * rate_hz)
        sizes_m_s = pushed * random.uniform(0, MAX_PUSH * fleet.speed_scale_m_s, robots)
        fleet.push(sizes_m_s, random.uniform(0, 2 * math.pi, robots))

        fleet.think()
        added = np.array([network.state[: len(rad_per_action)] for network in fleet.networks])
        controller.action += random.standard_normal(controller.action.shape) * noise_per_action
        now = {
            "inputs": controller.observation[:, layout.original.inputs :].copy(),
            "scaled_actions": (controller.action - added) * rad_per_action,
            "angles": world.qpos[:, world.places["qpos"][joints]],
            "delays": world.actuators.values["delay_s"][:, joints].mean(axis=1) * rate_hz,
            "shortfalls": shortfalls.transpose(1, 0, 2),
            "episodes": episodes,
        }
        fleet.move()
        now["targets"] = world.signals.joint["target"][:, joints] - (added * rad_per_action)[:, : len(joints)]
        for key, value in now.items():
            recorded.setdefault(key, []).append(value)
        fallen = fleet.fallen()
    return _examples({key: np.array(rows) for key, rows in recorded.items()}, layout, shortfall)


def _vary_actuators(fleet: Fleet, shortfall: Shortfall, which: Mask) -> None:
    """Vary the chosen robots' actuators beyond the actuator file's ranges, so that the predictor generalizes."""
    actuators = fleet.world.actuators
    assert actuators
    random = fleet.world.random
    values = actuators.values
    for key in ("delay_s", "backlash_rad", *shortfall.ideal):  # `draw` renews only the values that have a range.
        is_fixed = actuators.lowest[key] == actuators.highest[key]
        values[key][np.ix_(which, is_fixed)] = actuators.best[key][is_fixed]
    for index in np.flatnonzero(which):
        row = values[index]
        row["delay_s"] *= random.uniform(1 - DELAY_SPREAD, 1 + DELAY_SPREAD)
        row["backlash_rad"] += random.uniform(0, MAX_BACKLASH_RAD)
        if random.random() < MILDER_SHARE:
            row["delay_s"] *= random.uniform(LEAST_DELAY_SHARE, 1)
            share = max(random.uniform(-0.5, 1), 0)  # A third of these robots have their full strength.
            for key, ideal in shortfall.ideal.items():
                row[key] = ideal + share * (row[key] - ideal)
    actuators.apply(which)


def _examples(recorded: dict[str, Floats], layout: Layout, shortfall: Shortfall) -> Examples:
    """Pair each step with the readings one delay later. Each recorded array has the shape (steps, robots, ...)."""
    delays = recorded["delays"]
    episodes = recorded["episodes"]
    reach = math.ceil(delays.max()) + 2  # How many steps ahead an example looks.
    steps, robots = np.nonzero(episodes[:-reach] == episodes[reach:])
    if not len(steps):
        raise RunError("every simulated robot fell at once. Check the policy with `rtcontrol margins`.")

    def later(values: Floats, more_steps: int = 0) -> Floats:
        fraction, whole = np.modf(delays[steps, robots])
        first = steps + whole.astype(int) + more_steps
        share = fraction[:, None]
        return np.asarray((1 - share) * values[first, robots] + share * values[first + 1, robots])

    sensed = recorded["inputs"][:, :, layout.newest]
    changes = later(sensed) - sensed[steps, robots]
    # The action takes effect one delay from now, and lasts for one step.
    start_rad = later(recorded["angles"])
    end_rad = later(recorded["angles"], 1)
    errors_rad = recorded["targets"][steps, robots] - (start_rad + end_rad) / 2
    speeds_rad_s = (end_rad - start_rad) * layout.original.rate_hz
    offsets = np.zeros((len(steps), len(layout.rad_per_action)))
    shortfalls = recorded["shortfalls"][steps, robots].transpose(1, 0, 2)
    offsets[:, : errors_rad.shape[1]] = shortfall.offsets_rad(shortfalls, errors_rad, speeds_rad_s)
    arrays = (recorded["inputs"][steps, robots], recorded["scaled_actions"][steps, robots], changes, offsets)
    return Examples(*(array.astype(np.float32) for array in arrays))
