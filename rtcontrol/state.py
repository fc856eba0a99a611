"""The records that make up a tick. SI units; x forward, y left, z up; quaternions are w, x, y, z."""

from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rtcontrol.records import Floats3, Floats4, Record

Floats = NDArray[np.float64]
Floats32 = NDArray[np.float32]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]
Table = NDArray[Any]  # A structured array. Kernels declare its fields with `rtcontrol.records`.

GRAVITY_M_S2 = 9.81
FOREVER_NS = 1 << 62  # A time that is never reached.
NEVER_NS = -FOREVER_NS  # The time stamp of a value that has not been measured yet.
COMMAND_LIFE_NS = 500_000_000  # An operator's command counts as zero once it is this old.


class Mode(IntEnum):
    """What the robot is doing, as the operator sees it. `rtcontrol.safety.phases` has the states within each mode."""

    OFF = 0
    RISING = 1
    HOLDING = 2
    RUNNING = 3
    LOWERING = 4
    FAULT = 5


class Drive(IntEnum):
    """The drive state: what a device is to do with its actuators."""

    OFF = 0  # Leave them limp.
    ON = 1  # Follow the outputs.
    STOP = 2  # The safe stop. The outputs command damping or, for a position servo, a fixed target.
    DAMP = 3  # As STOP, but position servos are limp.


class Request(IntEnum):
    """What the operator can ask of the loop."""

    NONE = 0
    ARM = 1  # Go from off, through rising, to holding.
    RUN = 2  # Go from holding to running.
    HOLD = 3  # Halt: go from running to holding.
    PARK = 4  # Halt, lower, and go off.
    QUIT = 5  # Park, and then end the run.
    STOP = 6  # Make the safe stop.
    ACKNOWLEDGE = 7  # Clear the fault, if the robot is at rest and the cause is gone.
    START = 8  # Go from off straight to running. Only a simulated robot accepts this.
    SWITCH = 9  # Put in charge the controller whose index is in the tick's `chosen` field.
    CONFIRM_SUPPORT = 10  # The robot is supported, so it may be lowered, and held servos may go limp.
    CONFIRM_POSE = 11  # The robot is in its power-up pose.
    PLAY = 12  # Start the clip that SWITCH has chosen.
    PREPARE = 13  # Set the devices up as for arming, but do not arm.
    CHECK = 14  # Report why the robot could not be armed in its present state, if there is a reason. Do not arm.


class Tick(Record):
    """The timing, the mode and the operator's input of one tick. Times are on the loop's monotonic clock."""

    index: int  # Counts the ticks that ran. A gap in a log's indexes means that records were lost.
    now_ns: int  # When this tick finished reading the devices.
    late_ns: int  # How long after its deadline the tick began.
    compute_ns: int  # The time from `now_ns` until the command had been sent.
    missed: int  # How many ticks have been skipped so far, because their deadline had passed.
    mode: int  # A `Mode`.
    drive: int  # A `Drive`.
    troubles: int  # One bit for each active `rtcontrol.safety.alarms.Alarm`, and that module's `FREEZE_POSTPONED`.
    request: int  # The `Request` that this tick handled.
    command_until_ns: int  # After this time, the operator's command counts as zero.
    deadline_ns: int  # When this tick was due.
    # A replay has no devices, so it repeats their failures from these two counts.
    read_failures: int  # How many exceptions have been raised while reading devices, or between ticks.
    send_failures: int  # How many exceptions have been raised while sending to devices.
    chosen: int  # The index of the controller that the operator last asked for.
    controller: int  # The index of the controller that is in charge.
    phase: int  # A `rtcontrol.safety.phases.Phase`.


class Reading(Record):
    """What an actuator reports, before the joint's sign, zero and gear are applied. Drivers write it."""

    position: float  # rad
    velocity: float  # rad/s
    torque: float  # N m
    temperature_c: float  # 0 if the actuator reports none.
    stamp_ns: int  # When it was measured. A driver leaves this alone when nothing new has arrived.
    status: int  # 0, or a fault code that the device's `explain` method puts into words.


class ImuReading(Record):
    """What the IMU reports, in the sensor's own axes. Drivers write it."""

    gyro: Floats3  # rad/s
    accelerometer: Floats3  # m/s^2. A level sensor at rest reads (0, 0, 9.81).
    attitude: Floats4  # The sensor's own estimate, if it has one: the rotation from its axes to the world's.
    linear_velocity: Floats3  # m/s. Only a simulator supplies this.
    stamp_ns: int  # As in `Reading`.
    status: int  # As in `Reading`.


class BodyState(Record):
    """The estimated motion of the base, in the base's own axes. The estimator writes it."""

    gyro: Floats3  # rad/s
    accelerometer: Floats3  # m/s^2
    attitude: Floats4  # The rotation from the base's axes to the world's.
    gravity: Floats3  # The unit vector that points down: (0, 0, -1) when the base is level.
    linear_velocity: Floats3  # m/s


class JointState(Record):
    """One joint, in the model's convention. The estimator writes the first three fields."""

    position: float  # rad
    velocity: float  # rad/s
    torque: float  # N m
    reference: float  # The default angle plus the gait's motion, in rad. The policy's action is added to this.
    target: float  # What the controller asks for, before the guard limits it: rad, rad/s or N m, by the joint's mode.


class JointCommand(Record):
    """Asks an actuator for the torque kp (position - q) + kd (velocity - dq) + torque. The guard writes it.

    q and dq are the measured angle and velocity.
    """

    position: float  # rad
    velocity: float  # rad/s
    torque: float  # N m
    kp: float  # N m/rad
    kd: float  # N m s/rad


TICK = Tick.dtype
READING = Reading.dtype
IMU = ImuReading.dtype
BODY = BodyState.dtype
JOINT = JointState.dtype
JOINT_COMMAND = JointCommand.dtype
