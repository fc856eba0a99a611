"""How ROS 2 names its topics and types in DDS."""

import time
from dataclasses import replace

from rtcontrol_drivers.dds import Participant, Qos, Reader, Topic, Writer

# A writer with RELIABLE, and a reader with NEWEST_ONLY, match both reliable and best-effort peers.
RELIABLE = Qos(reliable=True, depth=10)
NEWEST_ONLY = Qos(reliable=False, depth=1)
LATCHED = Qos(reliable=True, transient_local=True)  # A subscriber that joins later gets the last message.

# ROS warns of an endpoint that does not announce the hash of its type's definition. These are of version RIHS01.
TYPE_HASHES = {
    "diagnostic_msgs/DiagnosticArray": "5a8a36efb05fb25070fa0fb3810290c0e6cd4862b54a8fb975a1ee8dc55a333e",
    "geometry_msgs/Twist": "9c45bf16fe0983d80e3cfe750d6835843d265a9a6c46bd2e609fcddde6fb8d2a",
    "geometry_msgs/TwistStamped": "5f0fcd4f81d5d06ad9b4c4c63e3ea51b82d6ae4d0558f1d475229b1121db6f64",
    "nav_msgs/Odometry": "3cc97dc7fb7502f8714462c526d369e35b603cfc34d946e3f2eda2766dfec6e0",
    "sensor_msgs/BatteryState": "4bee5dfce981c98faa6828b868307a0a73f992ed0789f374ee96c8f840e69741",
    "sensor_msgs/Imu": "7d9a00ff131080897a5ec7e26e315954b8eae3353c3f995c55faf71574000b5b",
    "sensor_msgs/JointState": "a13ee3a330e346c9d87b5aa18d24e11690752bd33a0350f11c5882bc9179260e",
    "std_msgs/Float32MultiArray": "0599f6f85b4bfca379873a0b4375a0aca022156bd2d7021275d116ed1fa8bfe0",
    "std_msgs/String": "df668c740482bbd48fb39d76a70dfd4bd59db1288021743503259e948f6b1a18",
    "tf2_msgs/TFMessage": "e369d0f05a23ae52508854b66f6aa0437f3449d652e8cbf22d5abe85d020f087",
}


def publish(participant: Participant, name: str, message_type: str, qos: Qos = RELIABLE) -> Writer:
    """Announce the ROS topic `/name`, of a type such as "std_msgs/String"."""
    return participant.writer(*_in_dds(name, message_type, qos))


def subscribe(participant: Participant, name: str, message_type: str, qos: Qos = NEWEST_ONLY) -> Reader:
    """Subscribe to the ROS topic `/name`, of a type such as "std_msgs/String"."""
    return participant.reader(*_in_dds(name, message_type, qos))


def clock_offset_ns() -> int:
    """Return the time of day, which ROS uses, minus the monotonic clock, which the loop uses.

    A pause between reading the two clocks makes the difference too large, so this takes the smallest of three tries.
    """
    return min(-time.monotonic_ns() + time.time_ns() for _ in range(3))


def _in_dds(name: str, message_type: str, qos: Qos) -> tuple[Topic, Qos]:
    package, type_name = message_type.split("/")
    user_data = f"typehash=RIHS01_{TYPE_HASHES[message_type]};".encode()
    return Topic(f"rt/{name}", f"{package}::msg::dds_::{type_name}_"), replace(qos, user_data=user_data)
