"""XM430 servos, by default twelve: one sync write and one plain sync read, with the reply after 3 ms.

Each side has a pseudo-terminal of its own, with the same emulated servos in another process behind it. Only the
client's CPU time counts. The peers read current, velocity and position; ours also reads voltage, temperature
and errors, and runs the guard. A fourth side gives the lower bound, `floor`: it writes ready-made packets, and
discards the replies.
"""

import contextlib
import multiprocessing
import os
import time
import tty
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from unittest import mock

import dynamixel_sdk as sdk
import numpy as np
import rustypot
from bus_sides import SteppedClock
from harness import Result, compare, rounds

from rtcontrol.estimation.estimator import Estimator
from rtcontrol.files import convert
from rtcontrol.loop.device import find_driver
from rtcontrol.policy.goals import gait_contract, joint_goals
from rtcontrol.robot.schema import Robot
from rtcontrol.safety.guard import Guard
from rtcontrol.signals import Signals
from rtcontrol.state import Drive, Floats
from rtcontrol_drivers.dynamixel import protocol
from rtcontrol_drivers.dynamixel.emulator import Chain
from rtcontrol_drivers.dynamixel.models import CENTRE, MODELS, RAD_PER_COUNT
from rtcontrol_drivers.dynamixel.servo import Servo
from rtcontrol_drivers.emulate import serve

MODEL = MODELS["XM430-W350"]
REPLY_NS = 3_000_000
READ_TIMEOUT_NS = 10_000_000_000  # No reply is ever lost here, but a busy machine can stall the servos' process.
BURST = 10  # How many cycles one side runs before the next side has its turn.
WARM_UP_CYCLES = 40  # Enough for our driver to turn the servos on.
STATE = np.dtype([("current", "<i2"), ("velocity", "<i4"), ("position", "<i4")])
Cycle = Callable[[], tuple[Floats, ...]]  # Returns position, velocity and torque.


class SlowChain(Chain):
    """Emulated servos that delay their replies, because a pseudo-terminal takes no time to carry bytes."""

    def feed(self, data: bytes, now_ns: int) -> bytes:
        """Return the servos' replies. The replies to a sync read are delayed until REPLY_NS has passed."""
        reply = super().feed(data, now_ns)
        if reply.count(b"\xff\xff\xfd\0") > 1:  # A single reply belongs to the set-up, which need not be slow.
            time.sleep(max(now_ns + REPLY_NS - time.monotonic_ns(), 0) / 1e9)
        return reply

    def replies(self, data: bytes, now_ns: int) -> list[tuple[int, bytes]]:
        """Answer with the servos' time stopped, so that no watchdog trips while another side has its turn."""
        return super().replies(data, 0)


class Joints:
    """The servos' ids, and a peer's arithmetic between their counts and SI units."""

    def __init__(self, count: int) -> None:
        self.ids = list(range(1, count + 1))
        self.signs = np.resize([1, -1], count)
        self.zeros = np.linspace(-0.2, 0.2, count)
        self.targets = np.linspace(-1, 1, count)
        self._scales = [self.signs * unit for unit in (RAD_PER_COUNT, MODEL.family.rad_s_per_count, MODEL.nm_per_count)]
        self.baud = 1_000_000 if count <= 12 else 4_000_000  # A rate that can carry this many servos.
        self._offsets = self.signs * (self.zeros + CENTRE * RAD_PER_COUNT)

    def goals(self) -> list[int]:
        """Return the joints' targets in counts."""
        counts = (self.targets * self.signs + self.zeros) / RAD_PER_COUNT + CENTRE
        goals: list[int] = np.rint(counts).astype(int).tolist()
        return goals

    def state(self, data: bytes) -> tuple[Floats, ...]:
        """Return position, velocity and torque from the data of a sync read."""
        raw = np.frombuffer(data, STATE)
        scales = self._scales
        return raw["position"] * scales[0] - self._offsets, raw["velocity"] * scales[1], raw["current"] * scales[2]


def _chain(ids: list[int]) -> Chain:
    servos = [Servo(servo_id, MODEL) for servo_id in ids]
    for servo in servos:
        servo.reading["velocity"] = servo["id"] % 13 - 6.0
        servo.reading["torque"] = servo["id"] % 13 / 10 - 0.5
    return SlowChain(servos)


def _serve_servos(pipe: Connection, ids: list[int]) -> None:
    with contextlib.ExitStack() as served:
        pipe.send([served.enter_context(serve(_chain(ids))) for _ in range(4)])
        pipe.recv()


@contextlib.contextmanager
def _ports(ids: list[int]) -> Iterator[list[str]]:
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve_servos, args=(theirs, ids), daemon=True)
    process.start()
    try:
        yield ours.recv()
    finally:
        ours.send(None)
        process.join()


def _ours(port: str, joints: Joints) -> Cycle:
    shared = {
        "drive": "position",
        "limits_rad": [-2, 2],
        "max_speed_rad_s": "none",
        "max_torque_nm": 4,
        "kp": 9,
        "kd": 1,
    }
    table = {
        f"joint{servo_id}": {**shared, "device": "bus", "id": servo_id, "sign": sign, "zero_rad": zero}
        for servo_id, sign, zero in zip(joints.ids, joints.signs.tolist(), joints.zeros.tolist(), strict=True)
    }
    bus = {"driver": "dynamixel", "port": port, "baud": joints.baud, "model": MODEL.name, "fast_read": False}
    robot = convert({"name": "bench", "rate_hz": 50, "joints": table, "devices": {"bus": bus}}, Robot, "bench")
    signals = Signals(len(joints.ids))
    clock = SteppedClock()  # On the real clock, one stall could skip the time in which the driver turns the servos on.
    driver, wiring = find_driver("bus", robot, signals, clock, None, True)
    with mock.patch("rtcontrol_drivers.dynamixel.bus.REPLY_TIMEOUT_NS", READ_TIMEOUT_NS):
        device = driver(wiring)
    guard = Guard(robot, signals)
    estimator = Estimator(robot, signals)
    on = Drive.ON
    guard.aim(joint_goals(robot, gait_contract(robot)))
    signals.joint["target"] = joints.targets
    state = tuple(signals.joint[key][0] for key in ("position", "velocity", "torque"))
    device.request()
    device.collect(clock.time_ns + READ_TIMEOUT_NS)

    def cycle() -> tuple[Floats, ...]:
        clock.time_ns += REPLY_NS
        guard.follow()
        device.send(on)
        device.request()
        device.collect(clock.time_ns + READ_TIMEOUT_NS)
        estimator.step()
        return state

    return cycle


def _rustypot(port: str, joints: Joints) -> Cycle:
    client = rustypot.Xl430PyController(port, joints.baud, READ_TIMEOUT_NS / 1e9)  # The XM430 has the same table.
    client.sync_write_torque_enable(joints.ids, [True] * len(joints.ids))

    def cycle() -> tuple[Floats, ...]:
        client.sync_write_raw_data(joints.ids, 116, [goal.to_bytes(4, "little") for goal in joints.goals()])
        return joints.state(b"".join(client.sync_read_raw_data(joints.ids, 126, STATE.itemsize)))

    return cycle


def _sdk(path: str, joints: Joints) -> Cycle:
    port = sdk.PortHandler(path)
    client = sdk.PacketHandler(2.0)
    port.setPacketTimeout = lambda length: port.setPacketTimeoutMillis(READ_TIMEOUT_NS / 1e6)
    port.setBaudRate(joints.baud)
    writer = sdk.GroupSyncWrite(port, client, 116, 4)
    reader = sdk.GroupSyncRead(port, client, 126, STATE.itemsize)
    for servo_id in joints.ids:
        client.write1ByteTxRx(port, servo_id, 64, 1)
        writer.addParam(servo_id, [0] * 4)
        reader.addParam(servo_id)

    def cycle() -> tuple[Floats, ...]:
        for servo_id, goal in zip(joints.ids, joints.goals(), strict=True):
            writer.changeParam(servo_id, list(goal.to_bytes(4, "little")))
        writer.txPacket()
        reader.txRxPacket()
        return joints.state(b"".join(bytes(reader.data_dict[servo_id]) for servo_id in joints.ids))

    return cycle


def _floor(path: str, joints: Joints, opened: contextlib.ExitStack) -> Cycle:
    port = os.open(path, os.O_RDWR | os.O_NOCTTY)
    opened.callback(os.close, port)
    tty.setraw(port)
    packets = protocol.pack_sync_write(2, 116, dict.fromkeys(joints.ids, CENTRE.to_bytes(4, "little")))
    packets += protocol.pack_group_read(2, protocol.SYNC_READ, dict.fromkeys(joints.ids, 126), STATE.itemsize)
    size = len(joints.ids) * len(protocol.pack_status(2, 1, 0, bytes(STATE.itemsize)))

    def cycle() -> tuple[Floats, ...]:
        os.write(port, packets)
        received = 0
        while received < size:
            received += len(os.read(port, size))
        return ()

    return cycle


def measure(count: int = 12, seconds: float = 6.0) -> Result:
    """Check that all clients reach the targets and read the same states, and then time them."""
    joints = Joints(count)
    with _ports(joints.ids) as ports, contextlib.ExitStack() as opened:
        sides = [side(port, joints) for side, port in zip((_ours, _rustypot, _sdk), ports, strict=False)]
        for side in sides:
            for _ in range(WARM_UP_CYCLES):
                side()
            np.testing.assert_allclose(side()[0], joints.targets, atol=RAD_PER_COUNT)
            np.testing.assert_allclose(side(), sides[0](), atol=1e-9)
        sides.append(_floor(ports[-1], joints, opened))
        times_us: list[list[float]] = [[] for _ in sides]
        for _ in rounds(seconds):
            for side, times in zip(sides, times_us, strict=True):
                for _ in range(BURST):
                    started_ns = time.thread_time_ns()
                    side()
                    times.append((time.thread_time_ns() - started_ns) / 1e3)
    ours, peer, robotis, floor = (np.percentile(times, 50) for times in times_us)
    ours_p99, peer_p99 = (np.percentile(times, 99) for times in times_us[:2])
    return compare(ours, peer, ours_p99=ours_p99, peer_p99=peer_p99, dynamixel_sdk=robotis, floor=floor)
