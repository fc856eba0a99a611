"""The tick of a 29-joint humanoid, with history or an LSTM."""

import math
from itertools import cycle, pairwise
from typing import Any

import harness
import numpy as np
from tick_peer import TunedLoop, bind_arrays
from tick_rig import PeerBus, Rig, make_policy, make_robot, make_samples

from rtcontrol.policy.contract import Action, Clock, Contract, Group, Term
from rtcontrol.policy.file import Policy
from rtcontrol.policy.network import INPUT, OUTPUT
from rtcontrol.state import Floats32
from rtcontrol_tools.export.graph import Graph
from rtcontrol_tools.export.package import package

JOINTS = 29
COMMAND = (0.5, 0.0, 0.1)
RATE_HZ = 50
STEP_HZ = 1.5
PHASE_STEP_RAD = math.tau * STEP_HZ / RATE_HZ
ORDER = np.random.default_rng(2).permutation(JOINTS).tolist()  # The policy's joint k is the bus's ORDER[k].
DEFAULT = np.linspace(-0.5, 0.5, JOINTS)
SCALES = {"gyro": 0.2, "gravity": 1, "command": 1, "joint_position": 1, "joint_velocity": 0.05, "last_action": 1}


class RecurrentLoop(TunedLoop):
    """The tuned script, with a gait clock and an LSTM.

    It has two sets of arrays for the LSTM's state, and two bindings that take turns, so that it never copies the state.
    """

    def __init__(self, policy: Policy, bus: PeerBus) -> None:
        session = policy.session
        super().__init__(session, bus, SCALES, DEFAULT, ORDER, frames=1, tail=4)
        input_names = policy.contract.state  # By the name of the output that feeds each recurrent input.
        shapes = {tensor.name: tensor.shape for tensor in session.get_inputs()}
        self._states = [{name: np.zeros(shapes[name], np.float32) for name in input_names.values()} for _ in range(2)]
        bindings = []
        for state, next_state in (self._states, self._states[::-1]):
            outputs = {output: next_state[name] for output, name in input_names.items()}
            bindings.append(
                bind_arrays(session, {INPUT: self._input, **state}, {OUTPUT: self._action[None], **outputs})
            )
        self._bindings = cycle(bindings)
        self._phase_rad = 0.0

    def tick(self) -> Floats32:
        """Advance the two legs' clocks, which are half a cycle apart, and then tick as the tuned script does."""
        self._phase_rad += PHASE_STEP_RAD
        sin = math.sin(self._phase_rad)
        cos = math.cos(self._phase_rad)
        self._tail[:] = (sin, -sin, cos, -cos)
        self._binding = next(self._bindings)
        return TunedLoop.tick(self)


def _contract(group: Group, **more: Any) -> Contract:
    joints = [f"j{motor}" for motor in ORDER]
    action = Action(clip=100.0, scale=0.25)
    return Contract(
        rate_hz=RATE_HZ, joints=joints, default=DEFAULT.tolist(), observation=[group], action=action, **more
    )


def _terms() -> list[Term]:
    sources: dict[Any, float] = SCALES
    return [Term(source, scale=float(scale)) for source, scale in sources.items()]


def _rig_and_bus(policy: Policy) -> tuple[Rig, PeerBus]:
    samples: Floats32 = make_samples(JOINTS, DEFAULT[np.argsort(ORDER)])
    return Rig(make_robot(JOINTS, RATE_HZ), policy.contract, policy, samples, COMMAND), PeerBus(samples, COMMAND)


def _back_to_back(ours: Rig, peer: TunedLoop) -> harness.Result:
    times = harness.interleaved(ours.tick, peer.tick, ours.network_alone, calls=10, seconds=1.5, between=ours.drain)
    return harness.compare(times[0], times[1], floor=times[2])


def history_sides() -> tuple[Rig, TunedLoop]:
    """Both sides for unitree_rl_lab's G1: five frames of six terms, and a 480-512-256-128-29 network."""
    group = Group(_terms(), lags=[4, 3, 2, 1, 0], by="term", fill="repeat")
    policy = make_policy(_contract(group), (512, 256, 128))
    ours, bus = _rig_and_bus(policy)
    peer = TunedLoop(policy.session, bus, SCALES, DEFAULT, ORDER, frames=len(group.lags))
    ours.require_same_targets(peer.tick)
    return ours, peer


def history() -> harness.Result:
    """Time the G1 of `history_sides` back to back, against the tuned script."""
    return _back_to_back(*history_sides())


def recurrent() -> harness.Result:
    """Time unitree_rl_gym's G1 network: a 64-unit LSTM and a 32-unit layer. Also give the ratio for rsl_rl's default
    size, a 256-unit LSTM.
    """
    return _lstm(64, (32,)) | {"ratio_lstm_256": _lstm(256, (256, 256, 256))["ratio"]}


def _lstm(hidden: int, head: tuple[int, ...]) -> harness.Result:
    """Time a network with holosoma's 100 inputs, an LSTM of this size, and then these layers."""
    random = np.random.default_rng(0)
    graph = Graph(100)
    sizes = [hidden, *head, JOINTS]
    matrices = [random.normal(0, width**-0.5, (4 * hidden, width)) for width in (100, hidden)]
    x = graph.recurrent(INPUT, *matrices, *random.normal(0, 0.1, (2, 4 * hidden)))
    layers = [(random.normal(0, a**-0.5, (b, a)), random.normal(0, 0.1, b)) for a, b in pairwise(sizes)]
    model = graph.finish(graph.mlp(x, layers, "Elu"), JOINTS)
    clock = Clock(STEP_HZ, "sin_cos", offsets=[0.0, 0.5], lead=1)
    contract = _contract(Group([*_terms(), Term("clock")]), clock=clock, state=graph.state)
    policy = package(model, contract, "bench")
    ours, bus = _rig_and_bus(policy)
    peer = RecurrentLoop(policy, bus)
    ours.require_same_targets(peer.tick)
    return _back_to_back(ours, peer)
