"""Twelve CiA 402 drives in torque mode, with the PD law on the host. pysoem's own time is subtracted.

All sides use one master, with the emulated drives in another process at the other end of a veth pair. The peer is a
plain pysoem loop, with `struct` and a state machine for each drive. Ours also runs the guard, follows the
distributed clock, and reads every device's EtherCAT state in every twentieth cycle.
"""

import contextlib
import functools
import math
import select
import struct
from collections.abc import Callable
from typing import Any
from unittest import mock

import numpy as np
from bus_sides import (
    IDS,
    KD,
    KP,
    MAX_TORQUE_NM,
    SIGNS,
    STATE,
    TARGETS,
    TRUTH,
    ZEROS,
    Joints,
    Side,
    SteppedClock,
    cpu_us,
)
from harness import Result, compare

from rtcontrol.loop.device import Wiring
from rtcontrol.state import Drive
from rtcontrol_drivers.ethercat.config import read_chain
from rtcontrol_drivers.ethercat.driver import EthercatChain
from rtcontrol_drivers.ethercat.emulator import shared
from rtcontrol_drivers.ethercat.emulator.bridge import TIMEOUT_S, long_timeouts, running_drives, spec_of
from rtcontrol_drivers.ethercat.port import Port
from rtcontrol_drivers.namespace import call_in_namespace

COUNTS = 1 << 17
RATED_NM = 6.0
PERIOD_NS = 1_000_000
CHAIN = {
    "interface": shared.HOST_END,
    "counts_per_turn": COUNTS,
    "velocity_unit": "counts/s",
    "rated_torque_nm": RATED_NM,
}
OUTPUTS = struct.Struct("<Hh")
INPUTS = struct.Struct("<HiihHbx")
RAD_PER_COUNT = math.tau / COUNTS


def _ours(joints: Joints, device: EthercatChain, clock: SteppedClock, wait: Callable[[], object]) -> Side:
    on = Drive.ON

    def receive() -> Any:
        device.collect(clock.time_ns)
        joints.estimate()
        joints.follow()
        device.send(on)
        device.shift_ns(clock.time_ns)
        return joints.state

    def settle() -> None:
        clock.time_ns += PERIOD_NS
        if device._needs_drain:  # The driver has asked for the states. On a robot, the reply has a period to arrive.
            wait()

    return Side(device.request, wait, receive, settle)


def _controlword(statusword: int) -> int:
    if statusword & 0x4F == 0x08:
        return 0x80
    if statusword & 0x4F == 0x40:
        return 0x06
    return 0x07 if statusword & 0x6F == 0x21 else 0x0F


def _peer(master: Any, wait: Callable[[], object]) -> Side:
    state = [[0.0] * len(IDS) for _ in range(3)]
    position, velocity, torque = state
    slaves = master.slaves
    expected = master.expected_wkc

    def receive() -> Any:
        assert master.receive_processdata(2000) == expected
        for k, slave in enumerate(slaves):
            statusword, counts, speed, permille, _, _ = INPUTS.unpack(slave.input)
            sign = SIGNS[k]
            position[k] = (counts * RAD_PER_COUNT - ZEROS[k]) * sign
            velocity[k] = speed * RAD_PER_COUNT * sign
            torque[k] = permille * RATED_NM / 1000 * sign
            wanted = min(max(KP * (TARGETS[k] - position[k]) - KD * velocity[k], -MAX_TORQUE_NM), MAX_TORQUE_NM)
            slave.output = OUTPUTS.pack(_controlword(statusword), round(wanted * sign * 1000 / RATED_NM))
        return state

    return Side(master.send_processdata, wait, receive)


def measure() -> Result:
    """Check that both sides send the same commands and read the same states, and then time them."""
    joints = Joints({"driver": "ethercat"}, "torque", 1e9 / PERIOD_NS)
    clock = SteppedClock()
    wiring = Wiring("bus", CHAIN, joints.robot, joints.signals, clock, None)
    with contextlib.ExitStack() as opened:
        pid, table = opened.enter_context(running_drives([spec_of(axis) for axis in read_chain(wiring)[1]]))
        table[0, shared.NOW_NS] = PERIOD_NS / 2  # The drives' time stands still.
        table[0, shared.REACHABLE_DEVICES] = len(IDS)
        table[1:, : len(TRUTH)] = TRUTH.T
        # A busy machine can stall the drives' process for longer than the driver's set-up would wait.
        opened.enter_context(mock.patch("rtcontrol_drivers.ethercat.port.REPLY_TIMEOUT_NS", TIMEOUT_S * 10**9))
        port = Port(shared.HOST_END, clock, "bench", functools.partial(call_in_namespace, pid))
        with long_timeouts(), mock.patch("rtcontrol_drivers.ethercat.driver.Port", lambda *_: port):
            device = opened.enter_context(contextlib.closing(EthercatChain(wiring)))
        device.prepare()

        master = port.master
        wait = functools.partial(select.select, [port], [], [], TIMEOUT_S)
        ours = _ours(joints, device, clock, wait)
        peer = _peer(master, wait)
        bare = Side(master.send_processdata, wait, master.receive_processdata)
        commands = []
        for side in (ours, peer):
            np.testing.assert_allclose([side.cycle() for _ in range(200)][-1], STATE, atol=0.004)
            while device._needs_drain:  # The next side must not find the reply with the states in the socket.
                side.cycle()
            commands.append(table[1:, shared.TARGET].copy())
        np.testing.assert_allclose(commands[0], commands[1], atol=0.007)
        assert table[1:, shared.MODE].all()
        with_ours, with_peer, alone = cpu_us(ours, peer, bare)
        assert joints.signals.reading["stamp_ns"].min() == clock.time_ns - PERIOD_NS
    beyond = (float(np.median(times - alone)) for times in (with_ours, with_peer))
    return compare(*beyond, bare_exchange=float(np.median(alone)))
