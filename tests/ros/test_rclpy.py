"""The bridge against real ROS 2: rclpy on Fast DDS, which is not the DDS that the bridge uses."""

import json
import math
import random
import signal
import subprocess
import time

import pytest
from mcap_ros2._dynamic import generate_dynamic
from private_network import in_private_network
from ros_rig import ROS_PYTHON, Rclpy, needs_rclpy, patient_robot, running, until

from rtcontrol.log.cdr import Encoder
from rtcontrol.log.reader import Log
from rtcontrol.state import Mode
from rtcontrol_drivers.dds import CDR_HEADER, Participant
from rtcontrol_drivers.ros.topics import TYPE_HASHES, publish

pytestmark = needs_rclpy
TEXT = "std_msgs/String"
STORED = {"stored": True}
TOPICS = {
    "/dog/joint_states": "sensor_msgs/JointState",
    "/dog/imu": "sensor_msgs/Imu",
    "/dog/odom": "nav_msgs/Odometry",
    "/dog/battery_state": "sensor_msgs/BatteryState",
    "/diagnostics": "diagnostic_msgs/DiagnosticArray",
    "/tf": "tf2_msgs/TFMessage",
    "/dog/mode_reply": TEXT,
}
TF_DEFINITION = f"\n{'=' * 80}\nMSG: ".join(
    [
        "geometry_msgs/TransformStamped[] transforms",
        "geometry_msgs/TransformStamped\nstd_msgs/Header header\nstring child_frame_id\nTransform transform",
        "geometry_msgs/Transform\nVector3 translation\nQuaternion rotation",
        "geometry_msgs/Vector3\nfloat64 x\nfloat64 y\nfloat64 z",
        "geometry_msgs/Quaternion\nfloat64 x\nfloat64 y\nfloat64 z\nfloat64 w",
        "std_msgs/Header\nbuiltin_interfaces/Time stamp\nstring frame_id",
    ]
)


def stamp_s(message):
    return message["header"]["stamp"]["sec"] + message["header"]["stamp"]["nanosec"] / 1e9


def vector(fields, order="xyz"):
    return [fields[axis] for axis in order]


def last_rejection(ros):
    [bridge] = [each for each in ros.newest("/diagnostics")["status"] if each["name"].endswith("bridge")]
    return {pair["key"]: pair["value"] for pair in bridge["values"]}["last_rejection"]


def all_records(folder):
    return Log(folder / "run.mcap").ticks()


@in_private_network
def test_rclpy_reads_every_topic_and_steers_a_simulated_robot(tmp_path):
    options = ["--ros-steer", "--ros-control", "--ros-input", "heights", "--ros-namespace", "/dog", "--ros-domain", "5"]
    with Rclpy(tmp_path, ROS_DOMAIN_ID="5", ROS_AUTOMATIC_DISCOVERY_RANGE="LOCALHOST") as ros:
        # These two are stored for late subscribers, and must do nothing.
        ros.advertise("/dog/mode_request", TEXT, STORED)
        ros.publish("/dog/mode_request", {"data": "arm"})
        ros.advertise("/dog/cmd_vel", "geometry_msgs/Twist", STORED)
        ros.publish("/dog/cmd_vel", {"linear": {"x": 0.123}})
        with running(tmp_path, patient_robot(tmp_path), "--policy", "khr3hv-steer", *options):
            for topic, type_name in TOPICS.items():
                ros.subscribe(topic, type_name, {"reliable": topic != "/dog/imu"})
            first = {topic: ros.newest(topic) for topic in TOPICS if topic != "/dog/mode_reply"}
            for topic in ("/dog/mode", "/dog/mode_token"):  # These join late.
                ros.subscribe(topic, TEXT, STORED)
            assert ros.newest("/dog/mode")["data"] == "off"
            # A message is lost unless both sides have discovered each other, and only a reply proves that they have.
            ros.repeat("/dog/mode_request", {"data": "hello"})
            ros.await_text("/dog/mode_reply", "'hello' refused: expected one of")
            ros.repeat("/dog/mode_request", None)
            until(lambda: ros.subscribers("/dog/mode_request") == 2 and ros.subscribers("/dog/cmd_vel"))

            def request(verb):
                text = f"{verb} {ros.newest('/dog/mode_token')['data']}"
                ros.publish("/dog/mode_request", {"data": text})
                return text

            used = request("arm")
            ros.await_text("/dog/mode_reply", "arm accepted.")
            ros.await_text("/dog/mode", "holding")
            ros.publish("/dog/mode_request", {"data": used})
            ros.await_text("/dog/mode_reply", "arm refused: it must end with a fresh token")
            request("run")
            ros.await_text("/dog/mode_reply", "heights")  # The loop refuses to run without its input.

            ros.advertise("/dog/inputs/heights", "std_msgs/Float32MultiArray", {})
            ros.repeat("/dog/inputs/heights", {"data": [1.0, 2.0]})
            until(lambda: "it has 2 values. Expected 3" in last_rejection(ros))
            ros.repeat("/dog/inputs/heights", {"data": [0.5, -1.0, 2.0]})
            time.sleep(0.5)
            request("run")
            ros.await_text("/dog/mode", "running")

            ros.repeat("/dog/cmd_vel", {"linear": {"x": 0.08}})
            until(lambda: ros.newest("/dog/odom")["pose"]["pose"]["position"]["x"] > 0.2)
            ros.advertise("/dog/cmd_vel", "geometry_msgs/TwistStamped", {"reliable": False})
            for skew_s, side in ((-5, "past"), (5, "future")):
                ros.repeat("/dog/cmd_vel", {"twist": {"linear": {"x": 0.123}}}, skew_s)
                until(lambda: f"s in the {side}" in last_rejection(ros))  # noqa: B023
            ros.repeat("/dog/cmd_vel", {"twist": {"linear": {"x": 0.05, "y": 0.01}, "angular": {"z": 0.3}}})
            until(lambda: ros.newest("/dog/imu")["orientation"]["z"] > math.sin(0.4 / 2))
            ros.repeat("/dog/cmd_vel", None)
            time.sleep(1)

            odoms = {stamp_s(each): each for each in ros.take("/dog/odom")}
            transforms = [bytes(each) for each in ros.take("/tf")]
            while not odoms.keys() & {stamp_of_tf(each) for each in transforms}:
                odoms |= {stamp_s(each): each for each in ros.take("/dog/odom")}
                transforms = [bytes(each) for each in ros.take("/tf")]
            joints = ros.newest("/dog/joint_states")
            imu = ros.newest("/dog/imu")
            offset_s = time.time() - time.monotonic()
            hashes = dict(ros.announced_hashes("/dog/cmd_vel"))
            ros.publish("/dog/mode_request", {"data": "halt"})
            ros.await_text("/dog/mode", "holding")

    log = Log(tmp_path / "run.mcap")
    records = all_records(tmp_path)
    tick = records["tick"]
    assert {tuple(row[:3]) for row in records["asked"]} == {(0, 0, 0), (0.08, 0, 0), (0.05, 0.01, 0.3)}
    assert records["heights"][-1].tolist() == [0.5, -1.0, 2.0]
    expired = (tick["mode"] == Mode.RUNNING) & (records["asked"][:, 2] == 0.3) & (tick["command_until_ns"] > 0)
    assert (tick["now_ns"] > tick["command_until_ns"])[expired].any()

    # The messages hold exactly what the log has for the moment of their stamp.
    record = records[abs(records["reading"]["stamp_ns"].min(axis=1) / 1e9 + offset_s - stamp_s(joints)).argmin()]
    assert joints["name"] == list(log.header.robot.joints)
    for theirs, ours in (("position", "position"), ("velocity", "velocity"), ("effort", "torque")):
        assert joints[theirs] == record["joint"][ours].tolist()
    body = records[abs(records["imu"]["stamp_ns"] / 1e9 + offset_s - stamp_s(imu)).argmin()]["body"]
    assert imu["header"]["frame_id"] == "dog/base_link"
    assert vector(imu["orientation"], "wxyz") == body["attitude"].tolist()
    assert vector(imu["angular_velocity"]) == body["gyro"].tolist()
    assert vector(imu["linear_acceleration"]) == body["accelerometer"].tolist()

    tf = next(decoded_tf(each) for each in transforms if stamp_of_tf(each) in odoms)
    odom = odoms[tf.header.stamp.sec + tf.header.stamp.nanosec / 1e9]
    pose = odom["pose"]["pose"]
    assert (tf.header.frame_id, tf.child_frame_id) == ("dog/odom", "dog/base_link")
    assert (odom["header"]["frame_id"], odom["child_frame_id"]) == ("dog/odom", "dog/base_link")
    assert [getattr(tf.transform.translation, axis) for axis in "xyz"] == vector(pose["position"])
    assert [getattr(tf.transform.rotation, axis) for axis in "xyzw"] == vector(pose["orientation"], "xyzw")
    walked = json.loads((tmp_path / "out.json").read_text())
    print("odom", pose["position"], "truth", walked)
    assert walked["forward_m"] > 0.15 and walked["turned_rad"] > 0.3 and not walked["fell"]
    assert vector(pose["position"], "xy") == pytest.approx([walked["forward_m"], walked["lateral_m"]], abs=0.08)

    battery = first["/dog/battery_state"]
    assert math.isnan(battery["voltage"]) and not battery["present"]
    statuses = {each["name"]: each for each in first["/diagnostics"]["status"]}
    assert (statuses["khr3hv: mode"]["message"], statuses["khr3hv: mode"]["level"]) == ("off", [0])
    assert f"khr3hv: joint {joints['name'][-1]}" in statuses
    assert hashes["geometry_msgs/msg/Twist"] == TYPE_HASHES["geometry_msgs/Twist"]


def decoded_tf(message):
    [transform] = generate_dynamic("tf2_msgs/TFMessage", TF_DEFINITION)["tf2_msgs/TFMessage"](message).transforms
    return transform


def stamp_of_tf(message):
    stamp = decoded_tf(message).header.stamp
    return stamp.sec + stamp.nanosec / 1e9


@in_private_network
def test_by_default_ros_can_only_watch_halt_and_stop_even_in_a_flood(tmp_path):
    """The computer has a network interface here, and ROS has its default discovery, as on a desk."""
    script = "link add ours type veth peer name theirs\naddress add 10.9.9.1/24 dev ours\n"
    script += "link set ours up\nlink set theirs up\nroute add default dev ours\n"
    subprocess.run(["ip", "-batch", "-"], input=script, text=True, check=True)
    with (
        running(tmp_path, patient_robot(tmp_path), "--ros") as run,
        Rclpy(tmp_path) as ros,
        Rclpy(tmp_path) as stalled,
        Participant(0) as participant,
    ):
        stalled.subscribe("/joint_states", "sensor_msgs/JointState", {})
        stalled.newest("/joint_states")
        stalled.process.send_signal(signal.SIGSTOP)
        ros.subscribe("/joint_states", "sensor_msgs/JointState", {})
        ros.subscribe("/diagnostics", "diagnostic_msgs/DiagnosticArray", {})
        ros.subscribe("/mode_reply", TEXT, {})
        ros.subscribe("/mode", TEXT, STORED)
        ros.await_text("/mode", "running")
        ros.advertise("/mode_request", TEXT, {"reliable": False})
        ros.advertise("/cmd_vel", "geometry_msgs/Twist", {})
        ros.repeat("/cmd_vel", {"angular": {"z": 0.123}})
        until(lambda: "needs --ros-steer" in last_rejection(ros))
        ros.repeat("/cmd_vel", None)
        ros.repeat("/mode_request", {"data": "lower"})
        ros.await_text("/mode_reply", "lower refused: this needs --ros-control.")

        types = (("cmd_vel", "geometry_msgs/Twist"), ("cmd_vel", "geometry_msgs/TwistStamped"), ("mode_request", TEXT))
        writers = [publish(participant, *each) for each in types]
        until(lambda: all(writer.matches for writer in writers))
        generator = random.Random(0)
        garbage = [CDR_HEADER + generator.randbytes(size) for size in (4, 7, 48, 48, 64, 2000)]
        garbage += [Encoder().string(text).message() for text in ("", "arm", "run t0", "\x1b[2J")]

        def flood_until_mode_is(mode):
            for _ in range(300):
                generator.choice(writers).write(generator.choice(garbage))
            return any(each["data"] == mode for each in ros.take("/mode"))

        ros.repeat("/mode_request", {"data": "Halt"})
        until(lambda: flood_until_mode_is("holding"))
        ros.repeat("/mode_request", None)
        time.sleep(2)  # A run with no operator must not start the halted robot again.
        assert ros.take("/mode") == []
        since_s = time.time()
        until(lambda: stamp_s(ros.newest("/joint_states")) > since_s)
        ros.repeat("/mode_request", {"data": "stop"})
        until(lambda: flood_until_mode_is("fault"))
        assert run.wait(60) == 1

    assert "stop" in json.loads((tmp_path / "out.json").read_text())["fault"]
    assert not all_records(tmp_path)["asked"][:, 2].any()
    printed = (tmp_path / "err.txt").read_text()
    assert "\x1b[2J" not in printed and printed.count("ROS") < 60


def test_the_type_hashes_are_those_of_ros():
    for name, ours in TYPE_HASHES.items():
        package, title = name.split("/")
        if package != "tf2_msgs":  # No wheel has this one.
            [description] = ROS_PYTHON.parent.parent.glob(f"share/{package}/msg/{title}.json")
            assert json.loads(description.read_text())["type_hashes"][0]["hash_string"] == f"RIHS01_{ours}"
