"""The topics that the bridge publishes."""

from typing import Any

import numpy as np

from rtcontrol.log.cdr import Encoder
from rtcontrol.log.header import Header
from rtcontrol.log.sensor_topics import SensorEncoder
from rtcontrol.state import NEVER_NS, Mode
from rtcontrol_drivers.dds import Participant
from rtcontrol_drivers.ros.health import battery_message, diagnostics_message
from rtcontrol_drivers.ros.link import Status, Update
from rtcontrol_drivers.ros.odometry import DeadReckoning
from rtcontrol_drivers.ros.settings import BridgeSettings
from rtcontrol_drivers.ros.topics import LATCHED, RELIABLE, clock_offset_ns, publish

HEALTH_PERIOD_NS = 1_000_000_000  # The battery and the diagnostics are published this often, and at each new mode.
UNKNOWN_COVARIANCE = (0.0,) * 36
XYZW = [1, 2, 3, 0]  # ROS puts a quaternion's w last.


class Publications:
    """Turns the loop's records into messages. Each is stamped with the time of day at which it was measured."""

    def __init__(
        self, participant: Participant, settings: BridgeSettings, header: Header, odometry: DeadReckoning | None
    ) -> None:
        self._header = header
        self._record_type = header.record
        self._odometry = odometry
        self._base_frame = settings.in_namespace(settings.base_frame)
        self._odom_frame = settings.in_namespace("odom")
        self._encoder = SensorEncoder(list(header.robot.joints), self._base_frame)
        self._period_ns = round(1e9 / settings.rate_hz)
        self._sensors_due_ns = NEVER_NS
        self._health_due_ns = NEVER_NS
        # What was last published.
        self._joint_stamp_ns = NEVER_NS
        self._imu_stamp_ns = NEVER_NS
        self._mode: int | None = None
        self._token: str | None = None  # The one-time word that a ROS request to move the robot must include.

        # Each topic's message type and QoS. LATCHED is reliable and transient-local.
        topics = {
            "joint_states": ("sensor_msgs/JointState", RELIABLE),
            "imu": ("sensor_msgs/Imu", RELIABLE),
            "battery_state": ("sensor_msgs/BatteryState", RELIABLE),
            "diagnostics": ("diagnostic_msgs/DiagnosticArray", RELIABLE),
            "mode": ("std_msgs/String", LATCHED),
            "mode_reply": ("std_msgs/String", RELIABLE),
        }
        if odometry:
            topics["odom"] = ("nav_msgs/Odometry", RELIABLE)
            topics["tf"] = ("tf2_msgs/TFMessage", RELIABLE)
        if settings.may_control:
            topics["mode_token"] = ("std_msgs/String", LATCHED)
        self._write = {}
        for topic, (message_type, qos) in topics.items():
            name = topic if topic in ("tf", "diagnostics") else settings.in_namespace(topic)  # Those two are global.
            self._write[topic] = publish(participant, name, message_type, qos).write

    def publish(self, update: Update) -> None:
        """Publish whatever is due."""
        offset_ns = clock_offset_ns()
        for record in np.frombuffer(b"".join(update.records), self._record_type):
            self._publish_record(record, update.status, offset_ns)
        if update.status.token not in (None, self._token):
            self._token = update.status.token
            self._write_text("mode_token", str(self._token))
        for reply in update.replies:
            self._write_text("mode_reply", reply)

    def _publish_record(self, record: Any, status: Status, offset_ns: int) -> None:
        tick = record["tick"]
        now_ns = int(tick["now_ns"])
        if self._odometry:
            self._odometry.step(record)
        if tick["mode"] != self._mode:
            self._mode = int(tick["mode"])
            self._write_text("mode", Mode(self._mode).name.lower())
            self._health_due_ns = now_ns
        # A tolerance of half a tick keeps jitter from postponing a message by a whole tick.
        if now_ns + self._header.robot.period_ns // 2 >= self._sensors_due_ns:
            self._sensors_due_ns = max(self._sensors_due_ns + self._period_ns, now_ns + self._period_ns // 2)
            self._publish_joints(record, offset_ns)
            self._publish_body(record, offset_ns)
        if now_ns >= self._health_due_ns:
            self._health_due_ns = now_ns + HEALTH_PERIOD_NS
            self._write["battery_state"](battery_message(record, now_ns + offset_ns, self._base_frame))
            self._write["diagnostics"](diagnostics_message(self._header, record, now_ns + offset_ns, status))

    def _publish_joints(self, record: Any, offset_ns: int) -> None:
        """Publish the joint states, stamped with the oldest reading's time, if that time is newer than the last."""
        stamp_ns = int(record["reading"]["stamp_ns"].min())
        if stamp_ns > self._joint_stamp_ns:
            self._joint_stamp_ns = stamp_ns
            sequences = [record["joint"][field] for field in ("position", "velocity", "torque")]
            self._write["joint_states"](self._encoder.joint_state(stamp_ns + offset_ns, *sequences))

    def _publish_body(self, record: Any, offset_ns: int) -> None:
        """Publish the IMU, the odometry and its transform, if the IMU has a new sample."""
        if record["imu"]["stamp_ns"] <= self._imu_stamp_ns:
            return
        self._imu_stamp_ns = int(record["imu"]["stamp_ns"])
        stamp_ns = self._imu_stamp_ns + offset_ns
        body = record["body"]
        attitude = body["attitude"][XYZW]
        self._write["imu"](self._encoder.imu(stamp_ns, attitude, body["gyro"], body["accelerometer"]))
        if self._odometry:
            pose = (*self._odometry.position_m, *attitude.tolist())
            twist = (*self._odometry.velocity_m_s, *body["gyro"].tolist())
            odom = Encoder().header(stamp_ns, self._odom_frame).string(self._base_frame)
            odom.numbers("d", *pose, *UNKNOWN_COVARIANCE, *twist, *UNKNOWN_COVARIANCE)
            self._write["odom"](odom.message())
            transforms = Encoder().count(1).header(stamp_ns, self._odom_frame).string(self._base_frame)
            self._write["tf"](transforms.numbers("d", *pose).message())

    def _write_text(self, topic: str, text: str) -> None:
        self._write[topic](Encoder().string(text).message())
