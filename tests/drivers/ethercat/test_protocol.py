"""The CiA 402 logic and the emulated drive, each against the profile's tables and worked images."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rtcontrol.robot.schema import Joint
from rtcontrol.signals import Signals
from rtcontrol.state import Drive
from rtcontrol_drivers.ethercat import protocol, tables, wire
from rtcontrol_drivers.ethercat.clock import ClockFollower
from rtcontrol_drivers.ethercat.config import Axis, DriveSettings
from rtcontrol_drivers.ethercat.emulator import drive as emulated
from rtcontrol_drivers.ethercat.emulator import shared
from rtcontrol_drivers.ethercat.image import Image
from rtcontrol_drivers.ethercat.status import explain

OUTPUTS = [0x60400010, 0x607A0020, 0x60710010, 0x60600008]
INPUTS = [0x60410010, 0x60640020, 0x606C0020, 0x60770010, 0x60610008]
SENT = bytes.fromhex("0F00A086010006FF08")
HEARD = bytes.fromhex("3712968601000CFEFFFF08FF08")
JOINT = Joint(drive="position", limits_rad="none", max_speed_rad_s="none", max_torque_nm="none", kp=1, kd=1)
quick = settings(max_examples=150, deadline=None, derandomize=True, database=None)


class Codec:
    """One drive whose counts are milliradians, and whose rated torque is 2 N m."""

    def __init__(self, mode):
        self.signals = Signals(1)
        self.image = np.zeros(len(SENT + HEARD), np.uint8)
        self.now_ns = 0
        axis = Axis("knee", 0, 1, JOINT, DriveSettings(), mode, 1e-3, 1e-2, OUTPUTS, INPUTS)
        self.table = tables.axis_table([axis], Image(self.image, [0], [len(SENT)]), [2.0])
        self.table["answered"] = True
        self.reading = self.signals.reading[0, 0]

    def cycle(self, inputs, drive=Drive.ON):
        self.now_ns += 50_000_000
        signals = self.signals
        self.image[len(SENT) :] = list(inputs)
        protocol.decode(self.image, self.table, signals.reading[0], signals.battery_v, self.now_ns)
        protocol.encode(self.image, self.table, signals.output[0], int(drive), self.now_ns)
        return self.image[: len(SENT)].tobytes()

    def run(self, mode):
        for status in (0x23, 0x27, 0x27, 0x27):
            sent = self.cycle(inputs(status, mode))
        return sent


def inputs(statusword, mode=8):
    return statusword.to_bytes(2, "little") + HEARD[2:-1] + bytes([mode])


def test_the_images_match_the_vectors():
    codec = Codec(8)
    codec.signals.output[0] = (100.0, 0, -0.5, 0, 0)
    assert codec.run(8) == SENT[:6] + b"\0\0" + SENT[8:]  # A position drive gets no torque.
    codec.cycle(HEARD)
    assert codec.reading.item()[:3] == pytest.approx((99.99, -5, -0.496))
    codec = Codec(10)
    codec.signals.output[0] = (100.0, 0, -0.5, 0, 0)
    assert codec.run(10)[6:] == SENT[6:8] + b"\x0a"


def test_the_emulated_drive_matches_the_vectors():
    row = memoryview(np.array([99.99, -5, -0.496, 0, 0, 0, 0, 0, 0]))
    drive = emulated.EmulatedDrive(
        shared.DriveSpec(0, 0, 1e-3, 1e-2, 2.0, [(0x1600, OUTPUTS), (0x1A00, INPUTS)], True, [], None), row
    )
    assert drive.activate_pdos() == (len(SENT), len(HEARD))
    for word, mask, expected in ((0x0F, 0x4F, 0x40), (0x06, 0x6F, 0x21), (0x07, 0x6F, 0x23), (0x0F, 0x6F, 0x27)):
        drive.obey(bytes([word]) + SENT[1:], 0, math.inf)
        assert drive.inputs(0)[0] & mask == expected
    assert (drive.inputs(0), row[shared.TARGET]) == (HEARD, 100)


@pytest.mark.parametrize(
    ("statusword", "controlword"),
    [(0x00, 0x00), (0x40, 0x06), (0x21, 0x07), (0x23, 0x0F), (0x07, 0x00), (0x0F, 0x00), (0x08, 0x00), (0x27, 0x00)],
)
def test_the_way_to_enabled_follows_the_statusword_and_holds_the_position(statusword, controlword):
    """The last case is a drive that we did not enable: it starts again."""
    for other_bits in (0, 0xFF90):
        sent = Codec(8).cycle(inputs(statusword | other_bits))
        assert (sent[0], sent[2:8]) == (controlword, HEARD[2:6] + b"\0\0")


@pytest.mark.parametrize(
    ("statuswords", "targets"),
    [
        pytest.param([0x21, 0x23, 0x23, 0x27], [0, 30, 30, 30], id="a drive that comes on at once"),
        pytest.param([0x21, 0x23, 0x23, 0x23, 0x23, 0x27], [0, 30, 30, 90, 120, 120], id="a drive that takes its time"),
    ],
)
def test_the_target_follows_a_moving_joint_only_while_the_drive_is_limp(statuswords, targets):
    codec = Codec(8)
    sent = []
    for cycle, statusword in enumerate(statuswords):
        heard = inputs(statusword)
        outputs = codec.cycle(heard[:2] + (30 * cycle).to_bytes(4, "little") + heard[6:])
        sent.append(int.from_bytes(outputs[2:6], "little"))
    assert sent == targets


def test_a_drive_in_another_mode_is_never_enabled():
    codec = Codec(10)
    assert {codec.cycle(inputs(0x23, mode=8))[0] for _ in range(12)} == {0x07}
    assert "mode 10" in explain(codec.reading["status"])


def test_a_drive_that_shows_no_mode_is_enabled_but_gets_no_command_until_it_shows_the_right_one():
    codec = Codec(10)
    codec.signals.output[0] = (0, 0, 1.0, 0, 0)
    assert codec.cycle(inputs(0x23, mode=0))[0] == 0x0F
    assert {codec.cycle(inputs(0x27, mode=0))[6:8] for _ in range(12)} == {b"\0\0"}
    assert "mode 10" in explain(codec.reading["status"])
    assert codec.cycle(inputs(0x27, mode=9))[0] == 0x07


@pytest.mark.parametrize("drive", [Drive.OFF, Drive.DAMP])
def test_a_drive_is_stopped_by_disable_operation_and_keeps_its_target_meanwhile(drive):
    codec = Codec(8)
    codec.signals.output[0] = (100.0, 0, 0, 0, 0)
    codec.run(8)
    codec.signals.output[0] = 0
    assert {codec.cycle(inputs(0x27), drive)[:6] for _ in range(5)} == {b"\x07" + SENT[1:6]}
    assert codec.cycle(inputs(0x23), drive)[0] == 0x00


def test_a_drive_that_ignores_disable_operation_is_turned_off_after_half_a_second():
    codec = Codec(8)
    codec.run(8)
    assert [codec.cycle(inputs(0x27), Drive.OFF)[0] for _ in range(12)] == [0x07] * 10 + [0x00] * 2


def test_the_command_fades_in_for_as_long_as_the_enabling_took():
    codec = Codec(10)
    codec.signals.output[0] = (0, 0, 1.6, 0, 0)  # 800 counts.
    for _ in range(8):
        codec.cycle(inputs(0x23, mode=0))
    torques = [int.from_bytes(codec.cycle(inputs(0x27, mode=10))[6:8], "little") for _ in range(10)]
    assert torques == [*range(0, 801, 100), 800]


def test_a_fault_is_reset_by_edges_and_only_when_asked():
    codec = Codec(8)
    assert [codec.cycle(inputs(0x08), drive)[0] for drive in Drive] == [0] * 4
    assert [codec.cycle(inputs(0x08), protocol.RESET_FAULTS)[0] for _ in range(3)] == [0x80, 0, 0x80]


def test_a_drive_that_drops_out_is_not_switched_on_again():
    codec = Codec(10)
    codec.run(10)
    assert {codec.cycle(inputs(status, 10))[0] for status in (0x40, 0x21, 0x23)} == {0}
    assert "switched itself off" in explain(codec.reading["status"])


@quick
@given(st.floats() | st.floats(-1e7, 1e7))
def test_any_command_saturates(value):
    for mode, place, most, unit in ((8, slice(2, 6), 2**31 - 1, 1e-3), (10, slice(6, 8), 2**15 - 1, 2e-3)):
        codec = Codec(mode)
        codec.signals.output[0] = (value, 0, value, 0, 0)
        sent = int.from_bytes(codec.run(mode)[place], "little", signed=True)
        expected = min(max(value / unit, -most), most) if math.isfinite(value / unit) else 99990 * (mode == 8)
        assert sent == pytest.approx(expected, abs=0.51)


@quick
@given(st.binary(min_size=len(HEARD), max_size=len(HEARD)))
def test_any_inputs_are_read_as_struct_reads_them(data):
    codec = Codec(8)
    assert codec.cycle(data, Drive.OFF)[:2] == b"\0\0"
    fields = [int.from_bytes(data[a:b], "little", signed=True) for a, b in ((2, 6), (6, 10), (10, 12))]
    assert codec.reading.item()[:3] == pytest.approx(np.multiply(fields, (1e-3, 1e-2, 2e-3)))
    assert bool(codec.reading["status"]) == bool(data[0] & 0x08)


@quick
@given(st.binary(max_size=80), st.integers(0, 60))
def test_any_frame_gives_only_whole_datagrams(junk, cut):
    datagrams = [wire.Datagram(wire.FPRD, 0x1001, 0x130, junk[:6], 1), wire.Datagram(wire.BWR, 0, 0x120, b"\1\0", 6)]
    frame = wire.build(datagrams)
    assert wire.parse(frame + junk) == datagrams
    assert wire.parse(frame[:cut]) in (datagrams[:count] for count in range(3))
    assert sum(12 + len(datagram.data) for datagram in wire.parse(junk)) <= len(junk)


@pytest.mark.parametrize("drift", [-100e-6, 100e-6])
def test_the_loop_follows_a_drifting_clock_through_late_frames(drift):
    follower = ClockFollower(10**6)
    deadline_ns = 123_456
    random = np.random.default_rng(0)
    worst_ns = 0
    for tick in range(3000):
        theirs_ns = round(deadline_ns * (1 + drift)) + 777_777_777
        worst_ns = max(worst_ns, abs(theirs_ns % 10**6 - 500_000)) if tick else 0
        held_up_ns = 3_000_000 * (tick > 0 and random.random() < 0.01)
        deadline_ns += 10**6 + follower.shift_ns(deadline_ns, theirs_ns + held_up_ns - deadline_ns)
    assert worst_ns < 20_000
