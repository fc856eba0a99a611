"""Twelve RobStride RS02 motors on one bus: twelve frames out, and twelve back.

Each side has one end of a Unix socket pair in place of a SocketCAN socket, with the same emulated motors at the other.
The peer is a tuned script on the bare socket, with `struct` and constants that it works out once. The more common
`python_can` is timed beside it, in the style of Berkeley Humanoid Lite: `send` and `recv`, and packing in Python.
"""

import contextlib
import socket
import struct
from typing import Any
from unittest import mock

import can
import numpy as np
from bus_sides import IDS, KD, KP, SIGNS, STATE, TARGETS, TRUTH, ZEROS, Joints, Side, cpu_us
from harness import Result, compare

from rtcontrol.loop.device import find_driver
from rtcontrol.loop.timer import Timer
from rtcontrol.signals import Signals
from rtcontrol.state import Drive
from rtcontrol_drivers.can.config import Motor
from rtcontrol_drivers.can.emulator import EmulatedBus
from rtcontrol_drivers.can.frames import LAYOUT, pack, unpack
from rtcontrol_drivers.can.models import MODELS

MODEL = MODELS["RS02"]
CHANNEL = "benchmark"
LINK = {"link_type": "can", "flags": ["UP"], "txqlen": 32}
MAX_RAD = MODEL.position_rad
MAX_RAD_S = MODEL.velocity_rad_s
MAX_NM = MODEL.torque_nm


class FakeCanSocket(socket.socket):
    """A Unix socket that python-can can set up as if it were a CAN socket."""

    def bind(self, address: Any) -> None:
        """Ignore the CAN interface's name."""

    def setsockopt(self, level: int, *rest: Any) -> None:
        """Ignore the options that only a CAN socket has."""
        if level == socket.SOL_SOCKET:
            super().setsockopt(level, *rest)


def _ours(joints: Joints, run_motors: Any) -> Side:
    timer = Timer(joints.robot.period_ns)
    on = Drive.ON
    driver, wiring = find_driver("bus", joints.robot, joints.signals, timer, None, True)
    device = driver(wiring)

    def send() -> None:
        joints.follow()
        device.send(on)

    def receive() -> Any:
        device.request()
        device.collect(timer.now_ns())
        joints.estimate()
        return joints.state

    return Side(send, run_motors, receive, close=device.close)


def _quantize(value: float, low: float, high: float) -> int:
    return int((min(max(value, low), high) - low) * 0xFFFF / (high - low))


def _python_can(bus: can.BusABC, run_motors: Any) -> Side:
    state = [[0.0] * len(IDS) for _ in range(3)]
    position, velocity, torque = state

    def send() -> None:
        for motor_id, target, sign, zero in zip(IDS, TARGETS, SIGNS, ZEROS, strict=True):
            fields = (
                _quantize(target * sign + zero, -MAX_RAD, MAX_RAD),
                _quantize(0, -MAX_RAD_S, MAX_RAD_S),
                _quantize(KP, 0, 500),
                _quantize(KD, 0, 5),
            )
            identifier = 1 << 24 | _quantize(0, -MAX_NM, MAX_NM) << 8 | motor_id
            bus.send(can.Message(arbitration_id=identifier, data=struct.pack(">4H", *fields)))

    def receive() -> Any:
        for _ in IDS:
            reply = bus.recv(0.1)
            assert reply
            k = (reply.arbitration_id >> 8 & 0xFF) - 1
            position_bits, velocity_bits, torque_bits, _ = struct.unpack(">4H", reply.data)
            position[k] = (position_bits * 2 * MAX_RAD / 0xFFFF - MAX_RAD - ZEROS[k]) * SIGNS[k]
            velocity[k] = (velocity_bits * 2 * MAX_RAD_S / 0xFFFF - MAX_RAD_S) * SIGNS[k]
            torque[k] = (torque_bits * 2 * MAX_NM / 0xFFFF - MAX_NM) * SIGNS[k]
        return state

    return Side(send, run_motors, receive)


def _tuned(port: socket.socket, run_motors: Any) -> Side:
    state = [[0.0] * len(IDS) for _ in range(3)]
    position, velocity, torque = state
    write = port.send
    read = port.recv
    pack_command = struct.Struct(">8s4H").pack
    unpack_reply = struct.Struct(">xB6x3H2x").unpack  # The motor's id is the second byte of the identifier.
    no_torque = _quantize(0, -MAX_NM, MAX_NM)
    heads = [struct.pack("<IB3x", socket.CAN_EFF_FLAG | 1 << 24 | no_torque << 8 | motor_id, 8) for motor_id in IDS]
    no_speed = _quantize(0, -MAX_RAD_S, MAX_RAD_S)
    kp = _quantize(KP, 0, 500)
    kd = _quantize(KD, 0, 5)
    rad, rad_s, nm = (2 * largest / 0xFFFF for largest in (MAX_RAD, MAX_RAD_S, MAX_NM))  # The size of one count.
    gains = [sign / rad for sign in SIGNS]
    offsets = [(zero + MAX_RAD) / rad for zero in ZEROS]

    def send() -> None:
        for head, target, gain, offset in zip(heads, TARGETS, gains, offsets, strict=False):
            counts = int(target * gain + offset)
            write(pack_command(head, 0 if counts < 0 else 0xFFFF if counts > 0xFFFF else counts, no_speed, kp, kd))

    def receive() -> Any:
        for _ in IDS:
            motor_id, position_bits, velocity_bits, torque_bits = unpack_reply(read(16))
            k = motor_id - 1
            sign = SIGNS[k]
            position[k] = (position_bits - offsets[k]) * rad * sign
            velocity[k] = (velocity_bits * rad_s - MAX_RAD_S) * sign
            torque[k] = (torque_bits * nm - MAX_NM) * sign
        return state

    return Side(send, run_motors, receive)


def measure() -> Result:
    """Check that all sides send the same commands and read the same states, and then time them."""
    joints = Joints({"driver": "can", "channel": CHANNEL, "model": MODEL.name}, "pd", 100)
    truth = Signals(len(IDS))
    truth.reading["position"], truth.reading["velocity"], truth.reading["torque"] = TRUTH
    parts = enumerate(joints.robot.joints.items())
    motors = EmulatedBus([Motor(name, k, k + 1, MODEL, joint) for k, (name, joint) in parts], truth)
    for motor in motors.motors:
        motor.encoder_error_rad = 0  # The peer does not correct for an encoder's unknown number of turns.
    motor_sockets: list[socket.socket] = []

    def create_socket() -> socket.socket:
        near, far = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        motor_sockets.append(opened.enter_context(far))
        return FakeCanSocket(fileno=near.detach())

    def answer(side: int) -> None:
        with contextlib.suppress(BlockingIOError):
            while True:
                (frame,) = unpack(motor_sockets[side].recv(LAYOUT.size, socket.MSG_DONTWAIT))
                motor_sockets[side].send(pack(motors.feed(frame, 0)))

    with (
        contextlib.ExitStack() as opened,
        mock.patch("can.interfaces.socketcan.socketcan.create_socket", create_socket),
        mock.patch("rtcontrol_drivers.can.port.describe", return_value=LINK),
        contextlib.closing(_ours(joints, lambda: answer(0))) as ours,
        can.Bus(CHANNEL, "socketcan", ignore_config=True) as bus,
    ):
        python_can = _python_can(bus, lambda: answer(1))
        peer = _tuned(opened.enter_context(create_socket()), lambda: answer(2))
        commands = []
        for side in (ours, peer, python_can):
            np.testing.assert_allclose([side.cycle() for _ in range(4)][-1], STATE, atol=1e-3)
            commands.append([motor.command for motor in motors.motors])
        np.testing.assert_allclose(commands[1:], [commands[0]] * 2, atol=1e-3)
        assert all(motor.enabled for motor in motors.motors)
        ours_us, peer_us, python_can_us = (float(np.median(times)) for times in cpu_us(ours, peer, python_can))
        return compare(ours_us, peer_us, python_can=python_can_us)
