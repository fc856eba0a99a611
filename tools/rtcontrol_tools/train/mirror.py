"""Policy mirroring: the network learns only the first half of the gait cycle.

In the second half, left and right are exchanged in its observation, and exchanged back in its action.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rtcontrol.errors import InputError, unknown
from rtcontrol.policy.contract import JOINT_SOURCES, Contract, Term
from rtcontrol.policy.values import numbers
from rtcontrol.state import Floats32, Ints, Mask
from rtcontrol_tools.train.schema import Mirroring

SIDES = {"left": "right", "right": "left", "l": "r", "r": "l"}
SIDE = re.compile(r"(?<![a-z])(left|right|[lr](?![a-z]))", re.IGNORECASE)  # Finds the side in a joint's name.
SIDEWAYS = re.compile(r"roll|yaw|abad|abduct|haa", re.IGNORECASE)  # Joints with such names change sign in the mirror.
# What each component is multiplied by when left and right are exchanged.
VECTOR = (1, -1, 1)  # x, y and z of a velocity or an acceleration.
ROTATION = (-1, 1, -1)  # x, y and z of an angular velocity.
COMMAND = (1, -1, -1)  # Forward, leftward and turning.
SIGNS = {"gyro": ROTATION, "gravity": VECTOR, "linear_velocity": VECTOR, "accelerometer": VECTOR, "command": COMMAND}
CLOCK_SIGNALS = ("phase", "stimulus")  # Gait signals that hold a sine and a cosine. Both change sign in half a cycle.
# The sign of (sine + COSINE_SHARE x cosine) tells which half of the cycle it is. The small cosine term keeps rounding
# errors from deciding the sign where the sine is zero.
COSINE_SHARE = 1e-3


@dataclass(frozen=True)
class Reflection:
    """A map from a vector to its mirror image: image[k] = signs[k] x vector[sources[k]]."""

    sources: Ints
    signs: Floats32

    @staticmethod
    def of(sources: Sequence[int], signs: Sequence[float]) -> "Reflection":
        """Build a reflection from plain sequences."""
        return Reflection(np.array(sources, np.int64), np.array(signs, np.float32))

    def followed_by(self, other: "Reflection") -> "Reflection":
        """Return the reflection of a longer vector, made of this reflection's values and then those of `other`."""
        sources = np.concatenate([self.sources, other.sources + len(self.sources)])
        return Reflection(sources, np.concatenate([self.signs, other.signs]))

    def apply(self, values: Floats32, which: Mask) -> Floats32:
        """Return `values` (robots, width), with the rows that the mask `which` selects replaced by their images."""
        return np.where(which[:, None], values[:, self.sources] * self.signs, values)


def turns_sideways(joint: str) -> bool:
    """Return whether a joint's name suggests roll, yaw or abduction, whose sign changes in the mirror."""
    return bool(SIDEWAYS.search(joint))


def partner_of(joint: str, joints: list[str]) -> str:
    """Return the joint whose name is `joint` with left and right exchanged, or `joint` itself if there is none."""
    swapped = SIDE.sub(lambda side: SIDES[side[0].lower()], joint).lower()
    return next((name for name in joints if name.lower() == swapped), joint)


class Mirror:
    """The reflections of a policy's `observation` and `action`.

    `side` is a vector of weights that picks out the clock: observation @ side is negative in the second half of the
    cycle.
    """

    def __init__(self, contract: Contract, settings: Mirroring) -> None:
        self._contract = contract
        self._inputs = settings.inputs
        joints = contract.joints
        for name in (*settings.partners, *settings.partners.values(), *(settings.negated or ())):
            if name not in joints:
                raise unknown("mirror", "joint", name, joints)
        self._partners = {name: settings.partners.get(name) or partner_of(name, joints) for name in joints}
        self._negated = set(filter(turns_sideways, joints) if settings.negated is None else settings.negated)
        for name, partner in self._partners.items():
            if self._partners[partner] != name or (name in self._negated) != (partner in self._negated):
                raise InputError(
                    f"mirror: the map is not its own inverse. {name} goes to {partner}, which goes to "
                    f"{self._partners[partner]}. Make each the other's partner, and negate both or neither."
                )
        if all(name == partner for name, partner in self._partners.items()):
            raise InputError("mirror: no joint has a left and a right in its name. Give mirror.partners.")

        self.action = self._joint_reflection(joints)
        # A gait output has one value for each leg, so reversing the values exchanges left and right.
        for output in contract.action.gait:
            self.action = self.action.followed_by(Reflection.of(range(output.width)[::-1], [1] * output.width))
        self.observation = Reflection.of([], [])
        self.side = np.zeros(contract.inputs, np.float32)
        for index, lag in contract.layout():
            term = contract.terms[index]
            first = len(self.observation.sources)
            self.observation = self.observation.followed_by(self._term_reflection(term))
            if lag == 0 and _is_clock(term, contract) and not self.side.any():
                width = len(contract.names(term))
                self.side[first] = 1
                self.side[first + width // 2] = COSINE_SHARE
        if not self.side.any():
            raise InputError(
                "mirror: mirroring needs the gait's clock to tell which side is stepping. Add its `phase` or "
                "`stimulus` to the observation."
            )

    def second_half(self, observations: Floats32) -> Mask:
        """Return a mask of the robots that are in the second half of the gait cycle."""
        return np.asarray(observations[:, : len(self.side)] @ self.side < 0)

    def _joint_reflection(self, names: list[str]) -> Reflection:
        """Return the reflection of a vector that has one value for each of the named joints."""
        if unpaired := [name for name in names if self._partners.get(name) not in names]:
            raise InputError(f"mirror: {unpaired[0]} is observed without its partner. Observe the policy's own joints.")
        signs = [-1 if name in self._negated else 1 for name in names]
        return Reflection.of([names.index(self._partners[name]) for name in names], signs)

    def _term_reflection(self, term: Term) -> Reflection:
        """Return the reflection of one observation term. Raise InputError if it has no known mirror image."""
        names = self._contract.names(term)
        if term.pick or term.frame:
            raise InputError(f"mirror: the {term.source} term has `pick` or `frame`, so its mirror image is unknown.")
        if term.source in JOINT_SOURCES:
            reflection = self._joint_reflection(names)
        elif term.source == "last_action":
            reflection = self.action
        elif term.source in SIGNS:
            signs = (*SIGNS[term.source], *[1] * len(names))  # A command's values after the third keep their sign.
            reflection = Reflection.of(range(len(names)), signs[: len(names)])
        elif term.source == "constant":
            reflection = Reflection.of(range(len(names)), [1] * len(names))
        elif _is_clock(term, self._contract):
            reflection = Reflection.of(range(len(names)), [-1] * len(names))
        elif term.source == "input":
            order = self._inputs.get(term.name or "", [])
            is_permutation = sorted(order) == [*range(len(names))]
            if not is_permutation or [order[k] for k in order] != sorted(order):  # It must be its own inverse too.
                raise InputError(
                    f"mirror: say which of the {len(names)} values of {term.name} are each other's mirror image, "
                    f"such as mirror.inputs.{term.name} = {[*range(len(names))][::-1]}."
                )
            reflection = Reflection.of(order, [1] * len(names))
        else:
            raise InputError(
                f"mirror: the {term.name or term.source} term has no known mirror image. Remove that term, or `mirror`."
            )
        scale = numbers(term.scale, names, "scale")
        offset = numbers(term.offset, names, "offset")
        scale_is_symmetric = (scale == scale[reflection.sources]).all()
        offset_is_symmetric = (offset == offset[reflection.sources] * reflection.signs).all()
        if not (scale_is_symmetric and offset_is_symmetric):
            raise InputError(f"mirror: the {term.source} term's scale or offset favours a side. Make them symmetric.")
        return reflection


def _is_clock(term: Term, contract: Contract) -> bool:
    """Return whether a term observes the sine and cosine of the gait's phase."""
    if term.source == "clock":
        return contract.clock is not None and contract.clock.output == "sin_cos"
    return term.source == "gait" and term.name in CLOCK_SIGNALS
