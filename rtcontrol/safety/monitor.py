"""The monitor: raises alarms from each tick's measurements, and explains them as events."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from rtcontrol.events import Code, Event, event
from rtcontrol.jit import bind
from rtcontrol.policy.clip_player import STATUS, clip_status
from rtcontrol.robot.joint_specs import ARMING_MARGIN_RAD, joint_specs
from rtcontrol.robot.motors import limited_angles
from rtcontrol.robot.schema import Robot
from rtcontrol.safety.alarms import (
    OVERRUN_SHARE,
    OVERRUN_WINDOW_NS,
    OVERRUN_WINDOWS,
    Alarm,
    MonitorState,
    WatchedInput,
    check_inputs,
    check_robot,
)
from rtcontrol.safety.clips import tilt_against_clip
from rtcontrol.signals import Signals
from rtcontrol.state import GRAVITY_M_S2, NEVER_NS


class Monitor:
    """Watches the joints, the IMU, the battery, the loop's timing, and every other signal that has a time stamp.

    In each tick, call `check_robot(now_ns)`, and then `check_inputs(controller_runs)` if that is not None. Each
    returns the alarms so far, as one bit for each `Alarm`.
    """

    def __init__(self, robot: Robot, signals: Signals, explainers: Mapping[str, Callable[[int], str]]) -> None:
        """`explainers` has, for each device, the function that puts its status codes into words."""
        self._robot = robot
        self._signals = signals
        self._explainers = explainers
        self.state = np.zeros(1, MonitorState.dtype)
        self.state["period_ns"] = robot.period_ns
        self.state["timeout_ns"] = robot.timeout_ns
        self.state["min_battery_v"] = robot.min_battery_v
        self.state["min_upright"] = math.cos(robot.max_tilt_rad)
        signals.tick["index"] = -1
        # In a run with a clip, tilt is measured from the clip's attitude, and not from the vertical.
        self._judged = np.zeros_like(signals.body) if STATUS in signals.blocks else signals.body
        measured = (signals.reading, signals.imu, joint_specs(robot), self._judged, signals.battery_v)
        self._check_robot = bind(check_robot, *measured, self.state, signals.tick, then=(0,))
        self.check_robot: Callable[[int], int] = self._check_robot
        if self._judged is not signals.body:
            self._tilt_against_clip = bind(tilt_against_clip, signals.body, clip_status(signals), self._judged)
            self.check_robot = self._check_robot_with_clip

        self._inputs = [signal for signal in signals.declared.values() if signal.stamp and not signal.is_scan]
        self._watched = np.zeros(len(self._inputs), WatchedInput.dtype)
        for k, (signal, watched) in enumerate(zip(self._inputs, self._watched, strict=True)):
            watched["first_column"] = signals.columns(signals.blocks[signal.name])[0]
            watched["width"] = signal.width
            watched["stamp_column"] = signals.columns(signals.blocks[str(signal.stamp)])[0]
            watched["timeout_ns"] = signal.timeout_ns or robot.timeout_ns
            watched["only_while_running"] = signal.only_while_running
            watched["source"] = len(robot.parts) + k
        self._stamps_ns = signals.values[0].view(int)
        self.check_inputs: Callable[[bool], int] | None = None
        if self._inputs:
            arrays = (self._watched, signals.values[0], self._stamps_ns, self.state, signals.tick)
            self.check_inputs = bind(check_inputs, *arrays, then=(False,))

    def explain(self, alarms: int) -> Event:
        """Return the cause of the most important of this tick's `alarms`."""
        robot = self._robot
        state = self.state[0]
        alarm = next(alarm for alarm in Alarm if alarms & alarm.bit)
        match alarm:
            case Alarm.LATE:
                return event(Code.STALL, gap_ms=int(state["gap_ns"]) / 1e6, timeout_ms=robot.timeout_ns / 1e6)
            case Alarm.OVERRUN:
                seconds = OVERRUN_WINDOWS * OVERRUN_WINDOW_NS / 1e9
                return event(Code.OVERRUN, percent=100 * OVERRUN_SHARE, seconds=seconds)
            case Alarm.FALL:
                return event(Code.FALL, tilt_deg=self._tilt_deg(), limit_deg=math.degrees(robot.max_tilt_rad))
            case Alarm.BATTERY:
                return event(Code.LOW_BATTERY, battery_v=float(self._signals.battery_v[0]), limit_v=robot.min_battery_v)
        source = int(state["sources"][alarm])
        if source < len(robot.parts):
            return self._explain_part(alarm, source)
        return self._explain_input(alarm, source - len(robot.parts))

    def objection_to_arming(self) -> Event | None:
        """Return what is wrong with the robot's pose, battery or temperature, if anything is."""
        robot = self._robot
        signals = self._signals
        acceleration = float(np.linalg.norm(signals.body["accelerometer"][0]))
        if robot.imu.attitude == "estimated" and not GRAVITY_M_S2 / 2 < acceleration < 2 * GRAVITY_M_S2:
            return event(Code.NO_GRAVITY, acceleration_m_s2=acceleration)
        limit_deg = math.degrees(robot.max_tilt_rad) / 2
        if not self._tilt_deg() <= limit_deg:
            return event(Code.TILTED, tilt_deg=self._tilt_deg(), limit_deg=limit_deg)
        if 0 < signals.battery_v[0] < robot.min_battery_v:
            return self.explain(Alarm.BATTERY.bit)
        for index, joint in enumerate(robot.joints.values()):
            if signals.reading["temperature_c"][0, index] > joint.max_temperature_c:
                return self._explain_part(Alarm.HOT, index)
        for name, angle, (low, high) in limited_angles(robot, signals.joint["position"][0]):
            if not low - ARMING_MARGIN_RAD <= angle <= high + ARMING_MARGIN_RAD:
                return event(Code.OUTSIDE_LIMITS, part=name, angle_rad=float(angle), low_rad=low, high_rad=high)
        return None

    def objection_to_running(self) -> Event | None:
        """Return an event for the first input whose time stamp is stale or in the future, or None if there is none."""
        for index, watched in enumerate(self._watched):
            age_ns = self._age_ns(self._stamps_ns[watched["stamp_column"]])
            if age_ns > watched["timeout_ns"]:
                return self._explain_input(Alarm.STALE, index)
            if age_ns < -self._robot.period_ns:
                return self._explain_input(Alarm.FUTURE, index)
        return None

    def has_expired(self, now_ns: int, controller_runs: bool) -> bool:
        """Return whether this tick, or any measurement that it checked, is older than its timeout at `now_ns`."""
        signals = self._signals
        oldest_ns = min(signals.tick["now_ns"][0], signals.reading["stamp_ns"].min(), signals.imu["stamp_ns"][0])
        inputs = self._watched if controller_runs else self._watched[self._watched["only_while_running"] == 0]
        input_ages_ns = now_ns - self._stamps_ns[inputs["stamp_column"]]
        return bool(now_ns - oldest_ns > self._robot.timeout_ns or (input_ages_ns > inputs["timeout_ns"]).any())

    def not_cleared_by_setup(self, alarms: int) -> int:
        """Return those of this tick's `alarms` that setting the devices up again cannot clear.

        A device may go on reporting a past fault until it is set up again, and may give no readings until then.
        """
        sources = [*self._signals.reading[0], self._signals.imu[0]]
        stale = [source for source in sources if self._age_ns(source["stamp_ns"]) > self._robot.timeout_ns]
        if stale and all(source["status"] for source in stale):
            alarms &= ~Alarm.STALE.bit
        return alarms & ~Alarm.DEVICE.bit

    def _check_robot_with_clip(self, now_ns: int) -> int:
        self._tilt_against_clip()
        return self._check_robot(now_ns)

    def _explain_part(self, alarm: Alarm, index: int) -> Event:
        """Explain an alarm of the joint with this index, or of the IMU, whose index follows the joints'."""
        name, part = self._robot.parts[index]
        reading = [*self._signals.reading[0], self._signals.imu[0]][index]
        explainer = self._explainers.get(part.device or "")
        where: dict[str, Any] = {"part": name, "source": f"{name} on {part.device}" if explainer else name}
        age_ns = self._age_ns(reading["stamp_ns"])
        match alarm:
            case Alarm.NOT_FINITE:
                return event(Code.NOT_FINITE, **where)
            case Alarm.DEVICE:
                status = int(reading["status"])
                text = explainer(status) if explainer else "reports a fault."
                return event(Code.DEVICE_FAULT, status=status, text=text, **where)
            case Alarm.HOT:
                return event(Code.HOT, temperature_c=float(reading["temperature_c"]), **where)
            case Alarm.FUTURE:
                return event(Code.FUTURE_STAMP, ahead_s=-age_ns / 1e9, **where)
        if reading["stamp_ns"] == NEVER_NS:
            return event(Code.NEVER_ANSWERED, **where)
        return event(Code.STALE, age_ms=age_ns / 1e6, timeout_ms=self._robot.timeout_ns / 1e6, **where)

    def _explain_input(self, alarm: Alarm, index: int) -> Event:
        signal = self._inputs[index]
        watched = self._watched[index]
        stamp_ns = self._stamps_ns[watched["stamp_column"]]
        from_device = signal.owner in self._robot.devices
        where: dict[str, Any] = {
            "part": signal.name,
            "source": f"the input {signal.name}" + (f" on {signal.owner}" if from_device else ""),
            "supplier": "that device" if from_device else "the function that supplies it",
        }
        if alarm == Alarm.NOT_FINITE:
            return event(Code.INPUT_NOT_FINITE, **where)
        if alarm == Alarm.FUTURE:
            return event(Code.FUTURE_STAMP, ahead_s=-self._age_ns(stamp_ns) / 1e9, **where)
        if stamp_ns == NEVER_NS:
            return event(Code.INPUT_MISSING, **where)
        timeout_ms = int(watched["timeout_ns"]) / 1e6
        return event(Code.INPUT_STALE, age_ms=self._age_ns(stamp_ns) / 1e6, timeout_ms=timeout_ms, **where)

    def _age_ns(self, stamp_ns: int) -> int:
        return int(self.state["last_tick_ns"][0]) - int(stamp_ns)

    def _tilt_deg(self) -> float:
        return math.degrees(np.arccos(np.clip(-self._judged["gravity"][0, 2], -1, 1)))
