"""Turns the network's output into joint targets and gait parameters."""

import math

import numpy as np

from rtcontrol.jit import bind, kernel
from rtcontrol.maths.filters import clip, low_pass, slew
from rtcontrol.policy.contract import Contract, GaitOutput
from rtcontrol.policy.observe import signal_columns
from rtcontrol.policy.values import bounds, numbered, numbers
from rtcontrol.records import Record, RecordGrid, Records
from rtcontrol.robot.schema import Robot
from rtcontrol.signals import Signals
from rtcontrol.state import Floats, Floats32, Ints, JointState, Mask, Table


class OutputSteps(Record):
    """How one output of the network becomes a target. The contract's `Action` describes the steps."""

    # Columns of the signals. They are unsigned, so that the compiled code need not test for a negative index.
    target_column: np.uint64
    last_action_column: np.uint64
    base_column: np.uint64  # What the scaled action is added to.
    command_column: np.uint64  # The value of the command that is added to the target, or the column of zeros.
    accumulates: int  # 1 if the scaled action is added to the previous target instead of the base column.
    action_low: float
    action_high: float
    blend: float
    low_pass: float
    scale: float
    offset: float
    target_low: float
    target_high: float
    max_step: float  # The most that the target may change in one policy step.


class OutputMemory(Record):
    """What is remembered of one output between steps."""

    filtered_action: float
    previous_target: float  # Before the command's value is added.


@kernel
def act(
    signals: Floats,
    action: Floats32,
    outputs: Records[OutputSteps],
    memory: RecordGrid[OutputMemory],
    joints: RecordGrid[JointState],
    undriven: Ints,
) -> None:
    """Write a target for each output in `action[robots, outputs]`. Joints in `undriven` follow their reference."""
    for i in range(len(signals)):
        for j in undriven:
            joints[i, j].target = joints[i, j].reference
        for k in range(len(outputs)):
            steps = outputs[k]
            state = memory[i, k]
            # Clipping would turn infinity into a plausible number. NaN passes through, and the guard stops the robot.
            raw = action[i, k] if math.isfinite(action[i, k]) else math.nan
            clipped = clip(raw, steps.action_low, steps.action_high)
            blended = low_pass(signals[i, steps.last_action_column], clipped, steps.blend)
            state.filtered_action = low_pass(state.filtered_action, blended, steps.low_pass)
            signals[i, steps.last_action_column] = clipped
            base = state.previous_target if steps.accumulates else signals[i, steps.base_column]
            wanted = clip(
                base + steps.offset + steps.scale * state.filtered_action, steps.target_low, steps.target_high
            )
            state.previous_target = slew(state.previous_target, wanted, steps.max_step)
            signals[i, steps.target_column] = state.previous_target + signals[i, steps.command_column]


class Actor:
    """`step` turns the signal `action` into each joint's `target`, and into the gait's signals."""

    def __init__(self, robot: Robot, contract: Contract, signals: Signals, default: Floats) -> None:
        """`default` is the default pose in radians, in the robot's joint order."""
        action = contract.action
        driven = robot.indexes(contract.joints, "the policy's joints")
        self._signals = signals
        self._last_action = signals.blocks["last_action"]

        table = np.zeros(len(contract.action_names), OutputSteps.dtype)
        table["last_action_column"] = signals.columns(self._last_action)
        table["base_column"] = signals.zero_column
        table["command_column"] = signals.zero_column
        table["action_low"], table["action_high"] = bounds(action.clip, contract.action_names, "action.clip")
        table["blend"] = action.blend
        table["low_pass"] = action.low_pass
        table["max_step"] = np.inf
        is_position = np.array([mode == "position" for mode in contract.modes], bool)
        _fill_joint_rows(table[: len(driven)], contract, signals, driven, is_position)
        first = len(driven)
        for output in action.gait:
            _fill_gait_rows(table[first : first + output.width], output, signals)
            first += output.width

        self._table = table
        self._joint_scales = table["scale"][: len(driven)].copy()
        self._low_pass = action.low_pass
        self._target_columns = table["target_column"].astype(int)
        self._first_targets = np.clip(table["offset"], table["target_low"], table["target_high"])
        self._first_targets[: len(driven)] = default[driven] * is_position
        self._memory = np.zeros((signals.robots, len(table)), OutputMemory.dtype)
        undriven = np.array([index for index in range(len(robot.joints)) if index not in driven], int)
        self.step = bind(act, signals.values, signals.blocks["action"], table, self._memory, signals.joint, undriven)

    def retune(self, scale_factor: float, extra_filter: float) -> None:
        """Multiply the contract's joint scales by `scale_factor`, and its `low_pass` by 1 - `extra_filter`."""
        self._table["scale"][: len(self._joint_scales)] = self._joint_scales * scale_factor
        self._table["low_pass"] = self._low_pass * (1 - extra_filter)

    def reset(self, which: Mask) -> None:
        """Clear the last action and the filters of the robots in `which`, and set default-pose targets."""
        self._last_action[which] = 0
        self._memory["filtered_action"][which] = 0
        self._memory["previous_target"][which] = self._first_targets
        self._signals.values[np.ix_(which, self._target_columns)] = self._first_targets


def _fill_joint_rows(rows: Table, contract: Contract, signals: Signals, driven: list[int], is_position: Mask) -> None:
    """Fill the `OutputSteps` of the joints. `driven` has their indexes in the robot's joint order."""
    action = contract.action
    names = contract.joints
    rows["target_column"] = signals.columns(signals.joint["target"])[driven]
    if base_field := {"default": "reference", "measured": "position"}.get(action.base):
        rows["base_column"][is_position] = signals.columns(signals.joint[base_field])[driven][is_position]
    rows["accumulates"] = is_position & (action.base == "previous")
    rows["scale"] = numbers(action.scale, names, "action.scale")
    rows["offset"] = numbers(action.offset, names, "action.offset")
    rows["target_low"], rows["target_high"] = bounds(action.target_clip, names, "action.target_clip")
    if action.max_change_per_s is not None:
        rows["max_step"] = numbers(action.max_change_per_s, names, "action.max_change_per_s", np.inf) / contract.rate_hz
    for name, index in action.add_command.items():
        rows["command_column"][names.index(name)] = signals.columns(signals.blocks["command"])[index]


def _fill_gait_rows(rows: Table, output: GaitOutput, signals: Signals) -> None:
    """Fill the `OutputSteps` of one of the gait's signals."""
    names = numbered(output.name, output.width)
    where = f"action.gait {output.name}"
    rows["target_column"] = signal_columns(signals, output.name, output.width, where)
    rows["scale"] = numbers(output.scale, names, where)
    rows["offset"] = numbers(output.offset, names, where)
    rows["target_low"], rows["target_high"] = bounds(output.clip, names, where)
