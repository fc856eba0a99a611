"""Inverse kinematics for any chain, by damped Gauss-Newton steps within the joint limits."""

import math
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rtcontrol.errors import InputError
from rtcontrol.jit import bind, kernel
from rtcontrol.maths.dh import Chain, DhLink, Frame, checked_array, forward, frame_of
from rtcontrol.maths.filters import clip
from rtcontrol.maths.rotations import Vector, add, cross, dot, norm, scaled, store
from rtcontrol.records import Record, Records
from rtcontrol.state import Floats, Mask

# Weights for a target that is a full pose, and for one that is only a position.
POSE = (1.0, 1.0, 1.0, 1.0, 1.0, 1.0)
POSITION = (1.0, 1.0, 1.0, 0.0, 0.0, 0.0)
MIN_DAMPING_PER_ERROR = 3e-4  # Each step is damped in proportion to the error, by this factor while steps succeed.
MAX_STEP_RAD = 0.5  # The most that a joint moves in one iteration. It keeps the answer near the start.


class SolverSettings(Record):
    """The arguments of `Solver`, as kernels take them."""

    weights: Annotated[Floats, 6]
    damping: float
    tolerance: float
    max_iterations: int


@kernel
def rotation_error(target: Frame, tip: Frame) -> Vector:
    """Return the rotation vector (axis x angle in rad) that turns the axes of `tip` into those of `target`."""
    crosses = add(add(cross(tip[0], target[0]), cross(tip[1], target[1]), 1.0), cross(tip[2], target[2]), 1.0)
    axis_times_sine = scaled(crosses, 0.5)
    sine = norm(axis_times_sine)
    cosine = (dot(tip[0], target[0]) + dot(tip[1], target[1]) + dot(tip[2], target[2]) - 1) / 2
    if cosine > 0 and sine < 1e-4:
        return axis_times_sine
    if sine > 1e-9:
        return scaled(axis_times_sine, math.atan2(sine, cosine) / sine)
    # At half a turn the sine is zero and gives no axis. But there the sum of a tip's axis and the target's same axis
    # lies along the axis of rotation. Take the first such sum that is not too short.
    axis = add(tip[0], target[0], 1.0)
    for k in range(1, 3):
        if dot(axis, axis) < 1:
            axis = add(tip[k], target[k], 1.0)
    return scaled(axis, math.pi / norm(axis))


@kernel
def _gauss_newton_step(
    jacobian_t: Floats,
    error: Floats,
    settings: SolverSettings,
    damping: float,
    limits: Floats,
    q: Floats,
    factors: Floats,
    step: Floats,
) -> None:
    """Solve (J'WJ + damping I) step = J'W error by the LDL' factorisation. A joint blocked by a limit stays put.

    J is the Jacobian, W is the diagonal matrix of the weights, and a prime means the transpose.
    `factors` is scratch space. It gets L below its diagonal, (L D)' above its diagonal, and 1 / D on its diagonal.
    """
    joints = len(q)
    weights = settings.weights
    for i in range(joints):
        right_side = 0.0
        for k in range(6):
            right_side += jacobian_t[i, k] * weights[k] * error[k]
        blocked = (q[i] <= limits[i, 0] and right_side < 0) or (q[i] >= limits[i, 1] and right_side > 0)
        for j in range(i + 1):
            total = 0.0
            for k in range(6):
                total += jacobian_t[i, k] * weights[k] * jacobian_t[j, k]
            for k in range(j):
                total -= factors[k, i] * factors[j, k]
            if j < i:
                factors[j, i] = total
                factors[i, j] = total * factors[j, j]
                right_side -= factors[i, j] * step[j]  # Forward substitution.
            else:
                factors[i, i] = 0.0 if blocked else 1 / (max(total, 0.0) + damping)
        step[i] = right_side
    for i in range(joints - 1, -1, -1):  # Back substitution.
        total = step[i] * factors[i, i]
        for j in range(i + 1, joints):
            total -= factors[j, i] * step[j]
        step[i] = total


@kernel
def solve(
    links: Records[DhLink],
    base: Floats,
    limits: Floats,
    settings: SolverSettings,
    work: Floats,
    target: Frame,
    q: Floats,
) -> bool:
    """Change the joint values `q` in place to bring the tip to `target`, and return whether that converged.

    Only steps that lower the error are kept, so a target out of reach gives the nearest pose that was found.
    `work` is scratch space, such as `Solver.work`. Its first rows are left holding the transposed Jacobian.
    """
    joints = len(q)
    jacobian_t = work[:joints]
    factors = work[joints : 2 * joints]
    step = work[2 * joints]
    trial = work[2 * joints + 1, :joints]
    error = work[2 * joints + 2]
    for j in range(joints):
        q[j] = clip(q[j], limits[j, 0], limits[j, 1])
        trial[j] = q[j]
    lowest_cost = math.inf
    damping_per_error = MIN_DAMPING_PER_ERROR
    for _ in range(settings.max_iterations + 1):
        tip = forward(links, base, trial, jacobian_t)
        shift = add(target[3], tip[3], -1.0)
        turn = rotation_error(target, tip)
        cost = 0.0
        for k in range(3):
            error[k] = shift[k]
            error[3 + k] = turn[k]
            cost += settings.weights[k] * shift[k] ** 2 + settings.weights[3 + k] * turn[k] ** 2
        if cost > lowest_cost:  # Undo the step. More damping makes the next one shorter and nearer to the gradient.
            damping_per_error *= 20
            store(trial, q)
            continue
        if not cost < math.inf:
            break
        damping_per_error = max(MIN_DAMPING_PER_ERROR, damping_per_error / 2)
        lowest_cost = cost
        store(q, trial)
        if cost <= settings.tolerance**2:
            return True
        # The damping shrinks with the error. It steadies steps towards a far target, and barely slows the last steps.
        damping = settings.damping + damping_per_error * math.sqrt(cost)
        _gauss_newton_step(jacobian_t, error, settings, damping, limits, q, factors, step)
        largest = 0.0
        for j in range(joints):
            largest = max(largest, abs(step[j]))
        if largest < 1e-12:
            break
        for j in range(joints):
            trial[j] = clip(q[j] + step[j] * min(1.0, MAX_STEP_RAD / largest), limits[j, 0], limits[j, 1])
    return False


@kernel
def _solve_each(
    links: Records[DhLink],
    base: Floats,
    limits: Floats,
    settings: Records[SolverSettings],
    work: Floats,
    targets: Floats,
    q: Floats,
    converged: Mask,
) -> bool:
    """Solve for each 4 x 4 pose in `targets`, from the same row of `q`. Return whether the first one converged."""
    for i in range(len(q)):
        converged[i] = solve(links, base, limits, settings[0], work, frame_of(targets[i]), q[i])
    return bool(converged[0])


class Solution(NamedTuple):
    """The joint values that were found, and whether they reach the target within the tolerance."""

    q: Floats
    converged: bool


class Solver:
    """Inverse kinematics for one chain. A solver reuses its arrays, so each thread needs its own."""

    def __init__(
        self,
        chain: Chain,
        weights: ArrayLike = POSE,
        damping: float = 1e-9,
        tolerance: float = 1e-6,
        max_iterations: int = 50,
    ) -> None:
        """`weights` multiply the squared errors along x, y and z (m) and about them (rad). `POSITION` ignores rotation.

        A solution has converged when the square root of the weighted sum is at most `tolerance`.
        """
        weights = checked_array(weights, (6,), "weights")
        if not ((weights >= 0).all() and weights.any() and damping > 0 and tolerance > 0):
            raise InputError(
                f"Solver: weights {weights.tolist()}, damping {damping}, tolerance {tolerance}. "
                "Expected no negative weight, and one weight, the damping and the tolerance above zero."
            )
        joints = len(chain.joints)
        self.chain = chain
        self.settings: Any = np.array([(weights, damping, tolerance, max_iterations)], SolverSettings.dtype)
        self.work = np.zeros((2 * joints + 3, max(joints, 6)))
        self._tables = (chain.links, chain.base, chain.limits, self.settings, self.work)
        targets = np.eye(4)[None]
        q = np.zeros((1, joints))
        self._target = targets[0]
        self._q = q[0]
        self._solve = bind(_solve_each, *self._tables, targets, q, np.zeros(1, bool))
        self._solve_many: Callable[[Floats, Floats, Mask], bool] | None = None  # It is compiled when first needed.

    def solve(self, target: ArrayLike, start: ArrayLike) -> Solution:
        """Return joint values near `start` that put the tip at `target`, which is a 4 x 4 pose or a position."""
        if getattr(target, "shape", None) != (4, 4):
            target = self._poses(np.expand_dims(target, 0))[0]
        if getattr(start, "shape", None) != self._q.shape:
            start = checked_array(start, self._q.shape, "start")
        self._target[...] = target
        self._q[...] = start
        converged = self._solve()
        return tuple.__new__(Solution, (self._q.copy(), converged))  # This is 0.2 us quicker than Solution(...).

    def solve_many(self, targets: ArrayLike, start: ArrayLike) -> tuple[Floats, Mask]:
        """Solve for N targets, and return the joint values (N x joints) and whether each converged.

        `start` is either one set of joint values for all the targets, or one set for each.
        """
        poses = self._poses(targets)
        starts = np.tile(start, (len(poses), 1)) if np.ndim(start) == 1 else start
        q = checked_array(starts, (len(poses), len(self._q)), "start")
        converged = np.zeros(len(poses), bool)
        if len(poses):
            self._solve_many = self._solve_many or bind(_solve_each, *self._tables, then=(poses, q, converged))
            self._solve_many(poses, q, converged)
        return q, converged

    def _poses(self, targets: ArrayLike) -> Floats:
        """Return the targets as N x 4 x 4 poses. Plain positions are allowed if rotation has no weight."""
        given = np.ascontiguousarray(targets, float)
        if given.shape[1:] == (4, 4):
            return given
        if given.shape[1:] != (3,) or self.settings["weights"][0, 3:].any():
            raise InputError(
                f"target: found shape {given.shape[1:]}. Expected a 4 x 4 pose or, with weights=POSITION, a position."
            )
        poses = np.tile(np.eye(4), (len(given), 1, 1))
        poses[:, :3, 3] = given
        return poses
