"""tests/drivers/imu/test_fusing.py has what the HiPNUC and the BNO055 share."""

import math
import random
import time

import numpy as np
import pytest
from drivers.imu.stand import MS, Stand, wiring

from rtcontrol.errors import InputError, RunError
from rtcontrol.loop.timer import Timer
from rtcontrol.maths.attitude import gravity_in_body
from rtcontrol.signals import Signals
from rtcontrol_drivers.emulate import serve
from rtcontrol_drivers.imu.fusion import Fusion
from rtcontrol_drivers.imu.hipnuc import protocol
from rtcontrol_drivers.imu.hipnuc.driver import Hipnuc
from rtcontrol_drivers.imu.hipnuc.emulator import SPECS, EmulatedHipnuc
from rtcontrol_drivers.imu.hipnuc.protocol import Decoder, pack
from rtcontrol_tools.bringup.ports import real_place
from rtcontrol_tools.bringup.scan import scan

MAKERS_FRAME = bytes.fromhex("""
    5A A5 4C 00 14 BB 91 08 15 23 09 A2 C4 47 08 15 1C 00 CC E8 61 BE 9A 35 56 3E 65 EA
    72 3F 31 D0 7C BD 75 DD C5 BB 6B D7 24 BC 89 88 FC 40 01 00 6A 41 AB 2A 70 C2 96 D4
    50 41 ED 03 43 41 41 F4 F4 C2 CC CA F8 BE 73 6A 19 BE F0 00 1C 3D 8D 37 5C 3F""")


def rewriting(monkeypatch, change):
    """From now on the emulator sends frames that have a sound CRC, and what `change` makes of their content."""
    monkeypatch.setattr(protocol, "pack", lambda *content: pack(*change(*content)))


def test_the_makers_frame_decodes_and_its_quaternion_finds_up_where_its_accelerometer_does():
    (frame,), corrupt = Decoder().feed(MAKERS_FRAME)
    assert (frame.time_ms, corrupt) == (1840392, 0)
    assert frame.motion == pytest.approx([-0.2206, 0.2092, 0.9489, -0.0617, -0.0060, -0.0101], abs=5e-5)
    assert frame.attitude == pytest.approx([-0.4859, -0.1498, 0.0381, 0.8602], abs=5e-5)
    assert np.negative(gravity_in_body(frame.attitude)) == pytest.approx([-0.2207, 0.2111, 0.9522], abs=1e-4)
    ours = pack(*frame)
    assert (ours[:4], ours[14:42], ours[66:]) == (MAKERS_FRAME[:4], MAKERS_FRAME[14:42], MAKERS_FRAME[66:])


def test_the_makers_frame_reaches_the_loop_in_si_units(monkeypatch):
    stand = Stand("hipnuc")
    monkeypatch.setattr(protocol, "pack", lambda *content: MAKERS_FRAME)
    stand.run(5)
    assert stand.imu["accelerometer"] == pytest.approx([-2.162, 2.050, 9.299], abs=1e-3)
    assert stand.imu["gyro"] == pytest.approx([-0.001077, -0.000105, -0.000176], abs=1e-6)


def test_any_flipped_bit_costs_one_frame_however_the_stream_is_cut():
    cuts = random.Random(0)
    for bit in range(8 * len(MAKERS_FRAME)):
        bad = (int.from_bytes(MAKERS_FRAME) ^ 1 << bit).to_bytes(len(MAKERS_FRAME))
        stream = b"OK\r\n" + MAKERS_FRAME + bad + MAKERS_FRAME
        decoder = Decoder()
        cut = cuts.randrange(len(stream))
        assert len(decoder.feed(stream[:cut])[0] + decoder.feed(stream[cut:])[0]) == 2


@pytest.mark.parametrize(
    "change",
    [
        lambda time_ms, motion, attitude: (7, motion, attitude),
        lambda time_ms, motion, attitude: (time_ms, [0, 0, 1, 0, 0, 0], attitude),
        lambda time_ms, motion, attitude: (time_ms, [0] * 6, attitude),
        lambda time_ms, motion, attitude: (time_ms, motion, [0] * 4),
        lambda time_ms, motion, attitude: (time_ms, [*motion[:5], 1e30], attitude),
    ],
    ids=["clock stops", "values freeze", "zeros", "no quaternion", "past the range"],
)
def test_valid_frames_with_unusable_data_go_stale(monkeypatch, change):
    stand = Stand("hipnuc", baud=921600)
    rewriting(monkeypatch, change)
    stand.run(40)
    assert stand.age_ms > 130
    assert abs(stand.imu["gyro"]).max() < 0.1


def test_frames_that_come_late_count_as_old():
    stand = Stand("hipnuc", baud=921600, faults={"delay_s": 0.15, "from_s": 0.5})
    assert stand.age_ms < 4
    stand.run(100)
    assert stand.age_ms > 140


@pytest.mark.parametrize("baud", [115200, 921600])
def test_a_port_that_filled_while_other_devices_were_set_up_gives_a_fresh_reading_for_arming(baud):
    stand = Stand("hipnuc", baud=baud)
    stand.device.prepare()
    link = stand.device.link
    for _ in range(200):
        stand.time_ns += 10 * MS
        link.pass_time(stand.time_ns)
    while len(link._arrivals) > 4096 // protocol.FRAME_BYTES:  # Linux keeps the oldest 4 KiB.
        link._arrivals.pop()
    asked_ns = stand.time_ns
    stand.device.collect(asked_ns)
    assert stand.age_ms < 20 and stand.time_ns - asked_ns < 20 * MS


@pytest.mark.parametrize("speed", [0.99, 1.01])
def test_a_clock_that_drifts_and_wraps_keeps_its_frames_fresh(monkeypatch, speed):
    rewriting(monkeypatch, lambda time_ms, *rest: (round(time_ms * speed) % 1500, *rest))
    stand = Stand("hipnuc", baud=921600)
    for _ in range(400):
        stand.run(1)
        assert 0 < stand.age_ms < 6


def test_nan_is_passed_on_for_the_loop_to_stop(monkeypatch):
    stand = Stand("hipnuc")
    rewriting(monkeypatch, lambda time_ms, motion, attitude: (time_ms, motion, [math.nan] * 4))
    stand.run(5)
    assert np.isnan(stand.imu["attitude"]).all()


def test_a_world_with_z_down_does_not_arm(monkeypatch):
    rewriting(monkeypatch, lambda time_ms, motion, q: (time_ms, motion, [-q[1], q[0], -q[3], q[2]]))
    with pytest.raises(RunError, match=r"disagree by 1[78]\d degrees.*ENU"):
        Stand("hipnuc").device.prepare()


def test_rates_that_cannot_work_are_refused_with_the_fix():
    with pytest.raises(InputError, match=r"115200 baud carries 126 frames.*SERIALCONFIG"):
        Stand("hipnuc", rate_hz=500)
    with pytest.raises(RunError, match=r"every 10 ms, and the robot's timeout is 25 ms.*SERIALCONFIG"):
        Stand("hipnuc", timeout_s=0.025)


def test_a_real_port_is_found_locked_and_read():
    truth = Signals(1).imu
    truth["accelerometer"] = (0, 0, 9.81)
    truth["attitude"] = (1, 0, 0, 0)
    with serve(EmulatedHipnuc(Fusion(truth, SPECS), time.monotonic_ns())) as port:
        for _ in range(20):  # On a busy machine the emulator's thread may miss a whole try.
            found = scan([real_place(port)._replace(drivers=[Hipnuc])]).devices
            wired = wiring("hipnuc", Timer(MS), None, port=port)
            try:
                device = Hipnuc(wired)
            except RunError:
                continue
            with pytest.raises(RunError, match="in use by another program"):
                Hipnuc(wired)
            device.close()
            if found:
                break
    assert found[0].table["driver"] == "hipnuc"
    assert wired.signals.imu["accelerometer"][0] == pytest.approx([0, 0, 9.81], abs=0.1)
