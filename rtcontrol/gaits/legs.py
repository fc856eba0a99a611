"""The four legs of a quadruped, as the tables that the gaits `ellipse` and `crawl` give to their kernels."""

from typing import Annotated

import numpy as np

from rtcontrol.errors import InputError
from rtcontrol.jit import kernel
from rtcontrol.maths.dh import Chain, DhLink, forward, frame_of
from rtcontrol.maths.ik import POSITION, Solver, SolverSettings, solve
from rtcontrol.maths.rotations import Vector
from rtcontrol.records import Floats3, Record, Records
from rtcontrol.robot.schema import Robot
from rtcontrol.signals import Signals
from rtcontrol.state import Floats, Ints, Table

# The names of the legs' chains in a robot file. Every array with a value for each leg has this order.
LEGS = ("left_front", "left_hind", "right_front", "right_hind")
MAX_LINKS = 8  # The largest number of links in one leg.
ZERO_COMMAND = 1e-3  # A command counts as zero below this many m/s and rad/s.


class Leg(Record):
    """One leg. Its arrays have room for MAX_LINKS links or joints. Positions are in the trunk's axes, in metres."""

    link_count: int
    joint_count: int
    links: Annotated[Records[DhLink], MAX_LINKS]
    base: Annotated[Floats, (4, 4)]  # The pose of the chain's first frame.
    limits: Annotated[Floats, (MAX_LINKS, 2)]  # Each joint's lowest and highest value.
    joint_indexes: Annotated[Ints, MAX_LINKS]  # Each joint's index among the robot's joints.
    default: Annotated[Floats, MAX_LINKS]  # The joint values of the default pose.
    compliance: Annotated[Floats, MAX_LINKS]  # 1 / kp in rad/(N m), or 0 for a servo that has its own gains.
    default_foot: Floats3  # The foot's position in the default pose.
    hip: Floats3  # The origin of the chain's first frame.
    reach: float  # The farthest that the foot gets from `hip`.
    lag_s: float  # How long the joints trail a moving target: the mean of kd / kp, or 0 for servos.
    work: Annotated[Floats, (2 * MAX_LINKS + 3, MAX_LINKS)]  # Scratch space. Its first rows hold the Jacobian.


@kernel
def locate_foot(leg: Leg, q: Floats) -> Vector:
    """Return the foot's position for the joint values `q`. Row j of `leg.work` gets d(position) / dq[j]."""
    return forward(leg.links[: leg.link_count], leg.base, q[: leg.joint_count], leg.work)[3]


@kernel
def place_foot(leg: Leg, solver: SolverSettings, foot: Vector, q: Floats) -> None:
    """Change `q` in place to bring the foot as near to `foot` as possible. `leg.work` then holds the Jacobian."""
    x, y, z, _ = frame_of(leg.base)
    solve(leg.links[: leg.link_count], leg.base, leg.limits, solver, leg.work, (x, y, z, foot), q[: leg.joint_count])


def velocity_command(signals: Signals, where: str) -> Floats:
    """Return the signal `command`, or refuse one that lacks VX, VY or YAW. `where` names the gait in the error."""
    command = signals.blocks["command"]
    if command.shape[1] < 3:
        raise InputError(f"{where}: the command has {command.shape[1]} values. Expected VX, VY and YAW.")
    return command


def leg_tables(robot: Robot, default: Floats, where: str) -> tuple[Table, Table]:
    """Return the four `Leg` records, and the `SolverSettings` for them. `default` has every joint's default value."""
    if missing := [name for name in LEGS if name not in robot.chains]:
        raise InputError(
            f"{where}: {robot.name} has no chain called {', '.join(missing)}. For each leg, give the robot file a "
            "[chains.NAME] table with the links from the trunk to the foot."
        )
    legs = np.zeros(len(LEGS), Leg.dtype)
    for leg, name in zip(legs, LEGS, strict=True):
        chain = Chain.of(robot, name)
        count = len(chain.joints)
        if count < 2 or len(chain.links) > MAX_LINKS:
            raise InputError(
                f"{where}: expected the chain {name} to have two joints or more, in up to {MAX_LINKS} links."
            )
        joint_indexes = robot.indexes(chain.joints, name)
        q = default[joint_indexes]
        leg["link_count"] = len(chain.links)
        leg["joint_count"] = count
        leg["links"][: len(chain.links)] = chain.links
        leg["base"] = chain.base
        leg["limits"][:count] = chain.limits
        leg["joint_indexes"][:count] = joint_indexes
        leg["default"][:count] = q
        for j, joint_name in enumerate(chain.joints):
            joint = robot.joints[joint_name]
            if joint.drive != "position" and joint.kp > 0:
                leg["compliance"][j] = 1 / joint.kp
                leg["lag_s"] += joint.kd / joint.kp / count
        leg["default_foot"] = chain.pose(q)[:3, 3]
        leg["hip"] = chain.base[:3, 3]
        # To find the reach, ask for a point far beyond the foot. The solver stops at the joint limits.
        stretched = Solver(chain, POSITION).solve(leg["hip"] + 3 * (leg["default_foot"] - leg["hip"]), q)
        leg["reach"] = np.linalg.norm(chain.pose(stretched.q)[:3, 3] - leg["hip"])
    # A leg of two joints cannot reach every target. So each step runs only a few iterations of the solver,
    # and the next step continues from their result.
    solver = np.zeros(1, SolverSettings.dtype)
    solver["weights"] = POSITION
    solver["damping"] = 1e-9
    solver["tolerance"] = 2e-5
    solver["max_iterations"] = 4
    return legs, solver
