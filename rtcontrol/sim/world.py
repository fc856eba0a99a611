"""A batch of simulated robots in MuJoCo, which follow actuator commands and report sensor readings."""

import functools
from collections.abc import Callable
from typing import Any

import mujoco
import numpy as np
from mujoco.batch import Batch

from rtcontrol.jit import bind, kernel
from rtcontrol.maths.attitude import gravity_in_body
from rtcontrol.maths.rotations import store
from rtcontrol.policy.contract import Contract
from rtcontrol.records import Record, RecordGrid, Records
from rtcontrol.robot.joint_specs import JointSpec, actuator_angles, joint_specs
from rtcontrol.robot.motors import motor_matrix
from rtcontrol.robot.schema import Robot
from rtcontrol.signals import Signals
from rtcontrol.sim.actuators import RealActuators, servo_stiffness
from rtcontrol.sim.contacts import contact_readers
from rtcontrol.sim.model import OURS, build_model, free_joint
from rtcontrol.sim.pushes import Pushes
from rtcontrol.sim.rays import SimulatedScan
from rtcontrol.state import GRAVITY_M_S2, Floats, ImuReading, JointCommand, Mask, Reading

# The indexes of MuJoCo's warnings that mean that the simulation has diverged.
DIVERGENCE_WARNINGS = np.array(
    [getattr(mujoco.mjtWarning, f"mjWARN_BAD{name}").value for name in ("QPOS", "QVEL", "QACC")]
)
MIN_SHARING_ROBOTS = 32  # See `_keeps_data`.
IMU_WIDTH = 13  # The gyro (3), accelerometer (3), attitude (4) and linear velocity (3) in MuJoCo's sensor data.


class JointAddress(Record):
    """A joint's indexes in MuJoCo's arrays. An index is -1 if the joint has no such entry."""

    qpos: int
    dof: int
    actuator: int
    ctrl: int  # The first of three controls: position, velocity and feed-forward torque.
    act: int  # The actuator state that holds a position servo's rate-limited target.
    force: int


@kernel
def _apply_commands(
    outputs: RecordGrid[JointCommand],
    specs: Records[JointSpec],
    addresses: Records[JointAddress],
    qpos: Floats,
    ctrl: Floats,
    act: Floats,
    bias: Floats,
    strength: Floats,
    servo_gains: Floats,
) -> None:
    """Convert each actuator's command to the joint's side of its gear, and write it into MuJoCo's actuator."""
    for i in range(len(outputs)):
        for j in range(len(addresses)):
            output = outputs[i, j]
            spec = specs[j]
            address = addresses[j]
            if address.actuator < 0:
                continue
            ctrl[i, address.ctrl] = (output.position - spec.zero) * spec.inverse_ratio
            ctrl[i, address.ctrl + 1] = output.velocity * spec.inverse_ratio
            ctrl[i, address.ctrl + 2] = output.torque * spec.ratio * strength[i, j]
            was_limp = bias[i, address.actuator, 1] == 0
            if address.act >= 0 and was_limp:  # A servo that is switched on starts to move from where it is.
                act[i, address.act] = qpos[i, address.qpos]
            kp = output.kp * spec.ratio**2
            kd = output.kd * spec.ratio**2
            if kp > 0 and servo_gains[j, 0] > 0:
                kp = servo_gains[j, 0]
                kd = servo_gains[j, 1]
            bias[i, address.actuator, 1] = -kp * strength[i, j]
            bias[i, address.actuator, 2] = -kd * strength[i, j]


@kernel
def _read_joints(
    outputs: RecordGrid[JointCommand],
    specs: Records[JointSpec],
    addresses: Records[JointAddress],
    qpos: Floats,
    qvel: Floats,
    force: Floats,
    readings: RecordGrid[Reading],
    now_ns: int,
) -> None:
    """Fill each actuator's reading from the joint's true state."""
    for i in range(len(readings)):
        for j in range(len(addresses)):
            reading = readings[i, j]
            spec = specs[j]
            address = addresses[j]
            reading.stamp_ns = now_ns
            if address.qpos >= 0:
                reading.position = qpos[i, address.qpos] * spec.ratio + spec.zero
                reading.velocity = qvel[i, address.dof] * spec.ratio
                reading.torque = force[i, address.force] * spec.inverse_ratio if address.force >= 0 else 0.0
            elif outputs[i, j].kp > 0:  # A joint that is not in the model reports its target as its position.
                reading.position = outputs[i, j].position


@kernel
def _read_imu(sensors: Floats, just_reset: Mask, imus: Records[ImuReading], now_ns: int) -> None:
    """Fill each robot's IMU reading from MuJoCo's sensors."""
    for i in range(len(imus)):
        imu = imus[i]
        store(imu.gyro, sensors[i, 0:3])
        store(imu.accelerometer, sensors[i, 3:6])
        store(imu.attitude, sensors[i, 6:10])
        store(imu.linear_velocity, sensors[i, 10:13])
        imu.stamp_ns = now_ns
        # Just after a reset the contacts carry no load, so MuJoCo reports free fall. Report a robot at rest instead.
        if just_reset[i]:
            down = gravity_in_body(imu.attitude)
            for k in range(3):
                imu.accelerometer[k] = -GRAVITY_M_S2 * down[k]


@kernel
def _read_loads(forces: Floats, loads: Floats) -> None:
    """Take each foot's load, in N, as the vertical part of its net contact force."""
    for i in range(len(loads)):
        for k in range(loads.shape[1]):
            loads[i, k] = abs(forces[i, 3 * k + 2])


def _keeps_data(model: Any, robots: int) -> bool:
    """Return whether each robot should have an MjData of its own. The results are the same either way.

    With its own, a robot's step reuses the kinematics that ended its last step. But many MjData overflow the
    processor's cache, so a large batch runs faster on one for each thread. Sleeping bodies, IPC contacts and plugins
    keep their state in the MjData, which then cannot be shared.
    """
    flags = mujoco.mjtEnableBit.mjENBL_SLEEP.value | mujoco.mjtEnableBit.mjENBL_IPC.value
    return robots < MIN_SHARING_ROBOTS or bool(model.opt.enableflags & flags or model.nplugin)


class World:
    """The simulator. Like a device, it follows `signals.output`, and fills `signals.reading` and `signals.imu`.

    An actuator with no gains and no torque is limp. The arrays of true state, such as `qpos` and `base_position`, are
    live views of MuJoCo's memory, with one row for each robot.
    """

    def __init__(
        self,
        robot: Robot,
        contract: Contract,
        signals: Signals,
        seed: int = 0,
        threads: int = 1,
        slope_deg: float = 0.0,
        rope: bool = False,
        stairs_m: float = 0.0,
        scans: bool = True,
    ) -> None:
        """With `scans`, the world also supplies the height scan that `contract` observes."""
        self.robot = robot
        self.signals = signals
        self.built = build_model(robot, contract, slope_deg, rope, stairs_m)
        self.model = model = self.built.model
        self._seed = seed
        self.hook = int(model.body(f"{OURS}hook").mocapid[0])  # The mocap body that the strap hangs from.
        self.time_ns = 0
        self.before_step: list[Callable[[], None]] = []  # Hooks for emulators and disturbances.
        self.after_read: list[Callable[[], None]] = []  # Hooks that alter or sample the readings.

        self.batch = batch = Batch(model, signals.robots, threads, persistent=_keeps_data(model, signals.robots))
        self.qpos = batch.bind("qpos")
        self.qvel = batch.bind("qvel")
        self.base_position = batch.bind("xpos")[:, self.built.base]
        self.base_attitude = batch.bind("xquat")[:, self.built.base]
        self.trunk_position = batch.bind("xipos")[:, self.built.trunk]  # The trunk's centre of mass.
        has_free_joint = free_joint(model, self.built.base) is not None
        first_dof = int(model.body_dofadr[self.built.base] if has_free_joint else model.nv)
        # The linear velocity in the world's axes, then the angular velocity in the base's. Empty with no free joint.
        self.base_velocity = self.qvel[:, first_dof : first_dof + 6]
        sensors = batch.bind("sensordata")[:, model.sensor(f"{OURS}gyro").adr[0] :]
        feet = len(self.built.feet)
        self.foot_heights_m = sensors[:, IMU_WIDTH : IMU_WIDTH + feet]  # From the ground to each foot's lowest point.

        self.places = np.array([self._address(name) for name in robot.joints], JointAddress.dtype)
        self.strength = np.ones(signals.output.shape)  # Multiplies each actuator's gains and torque.
        # A position servo uses its own gains, and not the gains in its command. Each row is (kp, kd), or zeros for
        # other joints.
        self.servo_gains = np.zeros((len(robot.joints), 2))
        for index, (name, joint) in enumerate(robot.joints.items()):
            if joint.drive == "position":
                self.servo_gains[index] = (servo_stiffness(robot, name), joint.kd)
        self.actuators = RealActuators(self) if robot.actuators else None  # None if they are ideal.
        self._bias = batch.expand("actuator_biasprm")
        self.just_reset = np.zeros(signals.robots, bool)  # Which robots have not been stepped since their reset.
        self._unsimulated = self.places["qpos"] < 0
        self._standing_readings = actuator_angles(robot, np.array([joint.stand_rad for joint in robot.joints.values()]))
        self._before_read: list[Callable[[], object]] = []

        commands = self.actuators.arrived if self.actuators else signals.output
        shared = (commands, joint_specs(robot), self.places, self._motor_values(self.qpos, "qpos"))
        actuators = (batch.bind("ctrl"), batch.bind("act"), self._bias, self.strength, self.servo_gains)
        self._apply_commands = bind(_apply_commands, *shared, *actuators)
        measured = (self._motor_values(self.qvel, "dof"), batch.bind("actuator_force"))
        self._read_joints = bind(_read_joints, *shared, *measured, signals.reading, then=(0,))
        self._read_imu = bind(_read_imu, sensors, self.just_reset, signals.imu, then=(0,))
        self.pushes = Pushes(self.base_velocity, signals.imu, robot.rate_hz)
        if robot.foot_sensors:
            self.after_read.append(bind(_read_loads, sensors[:, IMU_WIDTH + feet :], signals.add("foot_load_n", feet)))
        self._read_inputs = contact_readers(robot, model, batch.bind("sensordata"), signals)
        if robot.true_state:
            self._connect_model_sensors(contract)
        self.reset(np.ones(signals.robots, bool))
        self.read()
        if scans and contract.scan:
            SimulatedScan(self, contract.scan, contract.rate_hz, signals)

    @functools.cached_property
    def random(self) -> "np.random.Generator":
        """The source of all the world's random numbers. A run that draws none does not import NumPy's generators."""
        return np.random.default_rng(self._seed)

    def reset(self, which: Mask) -> None:
        """Stand the chosen robots at rest in the default pose, limp. Call `read` next."""
        self.batch.reset(which, stage=mujoco.mjtStage.mjSTAGE_NONE)
        self.qpos[which] = self.built.start_qpos
        self._bias[which, :, 1:3] = 0
        self.signals.output[which] = 0
        self.signals.reading["position"][np.ix_(which, self._unsimulated)] = self._standing_readings[self._unsimulated]
        self.just_reset[which] = True
        self.pushes.reset(which)
        if self.actuators:
            self.actuators.reset(which)
        self.batch.forward(which)

    def step(self) -> None:
        """Advance by one period of the loop, and update the readings."""
        for hook in self.before_step:
            hook()
        if self.actuators:
            self.actuators.step(self._apply_commands)
        else:
            self._apply_commands()
            # Stopping after MuJoCo's velocity stage brings positions and velocities up to date.
            self.batch.step(None, self.built.substeps, mujoco.mjtStage.mjSTAGE_VEL.value)
        self.just_reset[:] = False
        self.time_ns += self.robot.period_ns
        self.read()

    def read(self) -> None:
        """Fill the readings from the current state, and stamp them with the current time."""
        for update in self._before_read:
            update()
        self._read_joints(self.time_ns)
        self._read_imu(self.time_ns)
        self.pushes.report()
        for read_input in self._read_inputs:
            read_input(self.time_ns)
        for hook in self.after_read:
            hook()

    def set_servo_p(self, index: int, p_register: int, factory_p: int) -> None:
        """Set a position servo's stiffness from the value of its P register. An emulated servo calls this."""
        name, joint = list(self.robot.joints.items())[index]
        if joint.drive == "position":
            self.servo_gains[index, 0] = servo_stiffness(self.robot, name, p_register, factory_p)

    def trunk_heights_m(self) -> Floats:
        """Return the height of each trunk's centre of mass above the ground under it.

        Unlike `base_position`, this does not depend on where the model has its origin or its floor.
        """
        heights_m: Floats = self.trunk_position[:, 2] - self.built.ground_m
        if self.built.terrain.slope_rad:
            heights_m -= self.built.terrain.heights_m(self.trunk_position[:, 0])
        return heights_m

    def diverged(self) -> Mask:
        """Return which robots' simulations have diverged since their reset. MuJoCo puts those back at the origin."""
        return np.asarray(np.logical_or.reduce(self.batch.warning.take(DIVERGENCE_WARNINGS, axis=1), axis=(1, 2)))

    def lift(self) -> None:
        """Raise every robot by its standing height, so that its feet cannot reach the ground."""
        free = free_joint(self.model, self.built.base)
        if free is not None:
            self.qpos[:, self.model.jnt_qposadr[free] + 2] += self.built.standing_height_m
            self.batch.forward()

    def hold(self, held: bool) -> None:
        """Hang every robot from a strap at its present pose, or release the strap."""
        strap = self.model.equality(f"{OURS}strap").id
        self.batch.bind("mocap_pos")[:, self.hook] = self.base_position
        self.batch.bind("mocap_quat")[:, self.hook] = self.base_attitude
        self.batch.bind("eq_active")[:, strap] = held

    def _connect_model_sensors(self, contract: Contract) -> None:
        """Supply each of the policy's `input` terms from the model's sensor of the same name, if it has one."""
        for term in contract.terms:
            if term.source == "input" and term.name and self.built.spec.sensor(term.name):
                first = self.model.sensor(term.name).adr[0]
                width = int(self.model.sensor(term.name).dim[0])
                values = self.batch.bind("sensordata")[:, first : first + width]
                self.after_read.append(functools.partial(np.copyto, self.signals.add(term.name, width), values))

    def _motor_values(self, joint_values: Floats, field: str) -> Floats:
        """Return an array like `qpos` or `qvel` in which each coupled joint's entry holds its motor's value.

        `read` keeps the array up to date. `field` is the field of `JointAddress` that indexes `joint_values`.
        """
        if not self.robot.couplings:
            return joint_values
        simulated = ~self._unsimulated
        indexes = self.places[field][simulated]
        mixing = np.eye(joint_values.shape[1])
        mixing[np.ix_(indexes, indexes)] = motor_matrix(self.robot)[np.ix_(simulated, simulated)].T
        motor_values = np.zeros(joint_values.shape)
        self._before_read.append(functools.partial(np.matmul, joint_values, mixing, motor_values))
        return motor_values

    def _address(self, name: str) -> tuple[int, ...]:
        """Return the fields of a joint's `JointAddress`."""
        model = self.model
        joint = self.robot.joints[name]
        if not joint.simulated:
            return (-1,) * 6
        state = (model.joint(name).qposadr[0], model.joint(name).dofadr[0])
        if joint.drive == "passive":
            return (*state, -1, -1, -1, -1)
        k = model.actuator(OURS + name).id
        return (*state, k, model.actuator_ctrladr[k], model.actuator_actadr[k], model.actuator_outadr[k])
