"""A batch of simulated robots that all run one policy file, and the standard trial of such a batch."""

import math
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from rtcontrol.conditions import Conditions, Randomization
from rtcontrol.controller import Choice
from rtcontrol.pipeline import build_pipeline
from rtcontrol.policy.contract import Contract
from rtcontrol.policy.network import Network
from rtcontrol.robot.schema import Robot
from rtcontrol.signals import Signals
from rtcontrol.sim.conditions import impose_body_conditions, with_actuator_conditions
from rtcontrol.sim.measures import FALLEN_HEIGHT_SHARE
from rtcontrol.sim.model import OURS
from rtcontrol.sim.randomize import Randomizer
from rtcontrol.sim.world import World
from rtcontrol.state import GRAVITY_M_S2, Floats, Mask

# The errors of ordinary sensors that have been calibrated. They also make each seed's run differ.
SENSOR_NOISE = Randomization(
    force_n=0,
    joint_noise_rad=0.002,
    joint_offset_rad=0.005,
    joint_speed_noise_rad_s=0.05,
    gyro_noise_rad_s=0.01,
    gyro_offset_rad_s=0.005,
    accelerometer_offset_m_s2=0.05,
)
SETTLING_S = 1.0  # A trial's measurements, such as its speed, begin after this time.
PUSH_AT_S = 2.5
# A trial's usual push, as a share of sqrt(g x standing height). That is 0.17 m/s for a Go1.
GENTLE_PUSH = 0.1
TURN_RAD_S = 0.5
# The runs cycle through these commands: (forward, left) as shares of the robot's `forward_m_s`, and then the turn as
# a share of TURN_RAD_S. Every second run walks straight ahead, and only those runs' speed is measured.
COMMANDS = np.array([(1, 0, 0), (0, 0, 0), (1, 0, 0), (0.5, 0, 1), (1, 0, 0), (-0.5, 0, 0), (1, 0, 0), (0, 0.5, 0)])


class Fleet:
    """Simulated robots with the real loop's estimator, controller and guard. Each step is `think`, then `move`."""

    def __init__(
        self,
        robot: Robot,
        choice: Choice,
        robots: int,
        seed: int,
        conditions: Conditions = Conditions(),  # noqa: B008 (it is frozen)
        randomization: Randomization = SENSOR_NOISE,
        threads: int = 1,
    ) -> None:
        contract = choice.contract

        def simulate(signals: Signals) -> None:
            self.world = World(with_actuator_conditions(robot, conditions), contract, signals, seed, threads)

        # Each robot gets its own `Network` below, so the shared controller takes the policy without its ONNX session.
        # The controller still needs the policy's motion clip.
        without_network = replace(choice.policy, session=None) if choice.policy else None
        self._pipeline = build_pipeline(robot, [choice._replace(policy=without_network)], simulate, robots)
        self.controller = controller = self._pipeline.controllers[0]
        self.networks = []
        if choice.policy:
            rows = zip(controller.observation, controller.action, strict=True)
            self.networks = [Network(choice.policy.session, contract.state, *row) for row in rows]
        world = self.world
        impose_body_conditions(world, conditions)
        self._randomizer = Randomizer(world, randomization)
        self._pipeline.guard.aim(controller.goals, lag_s=contract.action.motor_lag_s)
        world.signals.tick["command_until_ns"] = np.iinfo(np.int64).max
        first = world.model.sensor(f"{OURS}gyro").adr[0]  # OURS prefixes the names that rtcontrol adds to a model.
        self.true_gyro = world.batch.bind("sensordata")[:, first : first + 3]  # rad/s, with no noise.
        # Pushes scale with this speed, so that they upset robots of all sizes alike.
        self.speed_scale_m_s = math.sqrt(GRAVITY_M_S2 * max(world.built.standing_height_m, 0.0))

    def reset(self, which: Mask) -> None:
        """Reset the chosen robots to standing, with new random errors and actuators. Call `start` next."""
        self.world.reset(which)
        self._randomizer.reset(which)

    def start(self, which: Mask) -> None:
        """Start the chosen robots' controllers, as a `--sim` run starts."""
        self.world.read()
        self._pipeline.estimator.reset(which)
        self._pipeline.estimator.step()
        self.controller.reset(which)
        self._pipeline.guard.start_from_state(self.controller.goals, which)
        if self.controller.player:
            self.controller.player.play_until(self.controller.player.clip.frames)
        for index in np.flatnonzero(which[: len(self.networks)]):
            self.networks[index].reset()

    def steer(self, commands: Floats) -> None:
        """Give each robot its row of (vx, vy, yaw rate), in m/s and rad/s. The controller clips it to its range."""
        width = min(3, self.controller.asked.shape[1])
        self.controller.asked[:, :width] = commands[:, :width]

    def push(self, sizes_m_s: Floats | float, headings_rad: Floats) -> None:
        """Add a horizontal velocity to each robot's base, if the base is free to move."""
        if self.world.base_velocity.size:
            self.world.base_velocity[:, 0] += sizes_m_s * np.cos(headings_rad)
            self.world.base_velocity[:, 1] += sizes_m_s * np.sin(headings_rad)

    def think(self) -> None:
        """Fill the controller's `observation`, and then its `action`."""
        self.controller.observe()
        for network in self.networks:
            network.step()

    def move(self) -> None:
        """Act, and run the loop's ticks up to the policy's next step."""
        self.controller.act()
        now_ns = self.world.signals.tick["now_ns"]
        for _ in range(self.controller.ticks_per_step):
            self._pipeline.guard.follow()
            self.world.step()
            now_ns[:] = self.world.time_ns
            self._pipeline.estimator.step()

    def fallen(self) -> Mask:
        """Return which robots have fallen, by the same rules as in `rtcontrol run`."""
        world = self.world
        w, x, y, z = world.base_attitude.T
        gravity = np.stack([2 * (w * y - x * z), -2 * (y * z + w * x), 2 * (x * x + y * y) - 1], axis=1)
        player = self.controller.player  # With a motion clip, tilt and height are judged against the clip's.
        tilt_cosine = (gravity * (player.status["down"] if player else (0, 0, -1))).sum(axis=1)
        usual_height_m = world.built.standing_height_m * (player.status["height_share"] if player else 1)
        fallen: Mask = (tilt_cosine < math.cos(world.robot.max_tilt_rad)) | world.diverged()
        if world.built.standing_height_m > 0:
            fallen |= world.trunk_heights_m() < FALLEN_HEIGHT_SHARE * usual_height_m
        fallen |= ~np.isfinite(self.controller.action).all(axis=1)
        return fallen


class Result(msgspec.Struct, frozen=True):
    """The result of a trial. The shake and the speed are measured only until each robot falls."""

    runs: int
    up: int  # How many runs never fell.
    shake_rad_s: float | None  # The RMS of the base's angular velocity about each run's mean. None if all fell at once.
    speed_m_s: float | None  # The mean forward speed of the runs that were asked to walk straight ahead.
    clip_error_rad: float | None = None  # For a policy that follows a clip: the joints' mean distance from it.


@dataclass(frozen=True)
class Trial:
    """Several runs with different seeds and commands. Each gets one push, from a direction of its own."""

    runs: int = 16
    seconds: float = 8.0
    seed: int = 0
    conditions: Conditions = Conditions()  # noqa: RUF009 (it is frozen)
    push_m_s: float | None = None  # The size of the push. By default, GENTLE_PUSH sets it.

    def run(self, robot: Robot, choice: Choice, threads: int = 1) -> Result:
        """Run the trial. Each robot draws its actuators from the ranges of the robot's actuator file."""
        fleet = Fleet(robot, choice, self.runs, self.seed, self.conditions, threads=threads)
        everyone = np.ones(self.runs, bool)
        fleet.reset(everyone)
        fleet.start(everyone)
        fleet.steer(np.resize(COMMANDS, (self.runs, 3)) * (robot.forward_m_s, robot.forward_m_s, TURN_RAD_S))
        push_m_s = GENTLE_PUSH * fleet.speed_scale_m_s if self.push_m_s is None else self.push_m_s
        headings_rad = 2 * math.pi * (fleet.world.random.permutation(self.runs) + 0.5) / self.runs

        rate_hz = choice.contract.rate_hz
        steps = round(seconds_for(choice.contract, self.seconds) * rate_hz)
        player = fleet.controller.player
        up = np.zeros((steps, self.runs), bool)
        gyros = np.zeros((steps, self.runs, 3))
        forward_m_s = np.zeros((steps, self.runs))
        clip_errors_rad = np.zeros((steps, self.runs))
        standing = everyone
        for step in range(steps):
            if step == round(PUSH_AT_S * rate_hz):
                fleet.push(push_m_s, headings_rad)
            before_m = fleet.world.base_position[:, :2].copy()
            fleet.think()
            fleet.move()
            standing = standing & ~fleet.fallen()
            if not standing.any():
                break
            up[step] = standing
            clip_errors_rad[step] = player.status["error_rad"] if player else 0.0
            gyros[step] = fleet.true_gyro
            moved_m = fleet.world.base_position[:, :2] - before_m
            forward_m_s[step] = (moved_m * _facing(fleet.world.base_attitude)).sum(axis=1) * rate_hz

        up[: round(SETTLING_S * rate_hz)] = False
        mean_gyros = (gyros * up[:, :, None]).sum(axis=0) / up.sum(axis=0).clip(1)[:, None]
        squares = ((gyros - mean_gyros) ** 2).sum(axis=2)[up]
        straight = forward_m_s[:, ::2][up[:, ::2]]
        shake_rad_s = math.sqrt(squares.mean()) if squares.size else None
        speed_m_s = float(straight.mean()) if straight.size and not player else None
        clip_error_rad = float(clip_errors_rad[up].mean()) if player and player.clip.joints and up.any() else None
        return Result(self.runs, int(standing.sum()), shake_rad_s, speed_m_s, clip_error_rad)


def seconds_for(contract: Contract, least_s: float) -> float:
    """Return a run's duration: `least_s`, or longer if the contract has a clip that needs more time to play."""
    return max(least_s, contract.clip.frames / contract.rate_hz + SETTLING_S) if contract.clip else least_s


def _facing(attitudes: Floats) -> Floats:
    """Return the horizontal unit vector along each base's x axis, with shape (robots, 2)."""
    w, x, y, z = attitudes.T
    yaw = np.arctan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z))
    return np.stack([np.cos(yaw), np.sin(yaw)], axis=1)
