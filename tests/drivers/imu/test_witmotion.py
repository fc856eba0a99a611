"""What is particular to WitMotion's modules. test_fusing.py has the faults that all IMUs share."""

import random

import numpy as np
import pytest
from drivers.imu.stand import MS, Stand

from rtcontrol.errors import RunError
from rtcontrol_drivers.imu.witmotion import emulator, protocol
from rtcontrol_drivers.imu.witmotion.emulator import EmulatedWitmotion
from rtcontrol_drivers.imu.witmotion.protocol import Decoder

# Bytes from real modules at rest, as their users published them. The first is from an HWT905-TTL in the BSLI payload
# project's notes. The second is from a module that sends no quaternion.
HWT905 = bytes.fromhex("""
    55 50 00 00 00 00 05 28 95 01 68   55 51 0c 00 93 02 6d 08 b7 07 7a   55 52 00 00 00 00 00 00 b7 07 65
    55 53 04 0c e1 ff 6f f2 cc 46 0b   55 54 ac f9 3b 0b 86 e7 00 00 01   55 55 ed 0f a3 0a 57 08 fb 06 b3
    55 56 00 00 00 00 00 00 00 00 ab   55 59 23 83 84 ed 5f 03 f1 14 2c   55 5a 00 00 00 00 00 00 00 00 af""")
ANGLES_ONLY = bytes.fromhex("""
    55 51 0b 00 05 00 38 08 df 0c e1   55 52 00 00 00 00 00 00 df 0c 92   55 53 1a 00 cb ff 78 e0 df 0c cf
    55 54 00 00 00 00 00 00 00 00 a9""")


def up_in_sensor_axes(attitude):
    w, x, y, z = attitude
    return [2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)]


def fixed_module(monkeypatch, registers):
    """Make the emulated module ignore every command, and send what these registers say."""
    monkeypatch.setattr(emulator, "FACTORY_REGISTERS", registers)
    monkeypatch.setattr(emulator, "UNLOCKED_NS", 0)


def test_a_real_modules_angles_quaternion_and_accelerometer_agree():
    decoder = Decoder()
    from_angles, from_quaternion = decoder.feed(2 * HWT905)
    assert (decoder.lost, decoder.corrupt) == (0, 0)
    assert np.divide(from_angles.accelerometer, 9.8) == pytest.approx([0.00586, 0.32178, 1.05322], abs=1e-5)
    assert from_quaternion.attitude == pytest.approx([-0.97549, -0.14441, 0.02634, 0.16360], abs=1e-5)
    assert np.negative(from_angles.attitude) == pytest.approx(from_quaternion.attitude, abs=1e-3)  # q and -q are equal.
    measured_up = from_angles.accelerometer / np.linalg.norm(from_angles.accelerometer)
    assert up_in_sensor_axes(from_quaternion.attitude) == pytest.approx(measured_up, abs=0.01)
    assert protocol.pack(0x59, [-31965, -4732, 863, 5361]) == HWT905[77:88]


def test_a_real_module_with_no_quaternion_gives_its_attitude_as_angles():
    (sample,) = Decoder().feed(ANGLES_ONLY)
    measured_up = sample.accelerometer / np.linalg.norm(sample.accelerometer)
    assert up_in_sensor_axes(sample.attitude) == pytest.approx(measured_up, abs=0.001)


def test_the_commands_are_the_makers_and_nothing_is_saved(monkeypatch):
    sent = []
    replies = EmulatedWitmotion.replies
    monkeypatch.setattr(
        EmulatedWitmotion, "replies", lambda self, data, ns: sent.append(data) or replies(self, data, ns)
    )
    Stand("witmotion")
    unlock = "ff aa 69 88 b5"
    writes = ["ff aa 02 06 02", "ff aa 03 0b 00", "ff aa 1f 00 00", "ff aa 24 01 00"]
    assert [data.hex(" ") for data in sent if data] == [each for write in writes for each in (unlock, write)]


def test_any_flipped_bit_costs_one_sample_however_the_stream_is_cut():
    sample = HWT905[11:33] + HWT905[77:88]
    cuts = random.Random(0)
    for bit in range(8 * len(sample)):
        bad = (int.from_bytes(sample) ^ 1 << bit).to_bytes(len(sample))
        stream = sample + bad + sample
        decoder = Decoder()
        cut = cuts.randrange(len(stream))
        first, second = decoder.feed(stream[:cut]) + decoder.feed(stream[cut:])
        assert (first, decoder.lost, decoder.corrupt) == (second, 1, 1)


def test_random_bytes_are_not_taken_for_a_module():
    assert not protocol.has_packets(random.Random(0).randbytes(100_000))
    assert protocol.has_packets(ANGLES_ONLY[5:])


def test_a_module_with_a_fixed_rate_and_no_quaternion_is_used_as_it_is(monkeypatch):
    fixed_module(monkeypatch, {0x02: 0x0E, 0x03: 0x09})  # Like a JY61: acceleration, rate and angles, at 100 Hz.
    stand = Stand("witmotion")
    stand.device.prepare()
    stand.truth["gyro"] = (0.5, -1, 2)
    stand.run(10)
    assert stand.imu["gyro"] == pytest.approx([0.5, -1, 2], abs=0.01)
    assert stand.age_ms < 20
    with pytest.raises(RunError, match=r"sends 100 samples a second, and does not accept rate_hz = 200"):
        Stand("witmotion", rate_hz=200)


def test_a_module_that_stays_at_10_hz_or_9600_baud_is_refused_with_the_fix(monkeypatch):
    with pytest.raises(RunError, match=r"9600 baud is too slow.*115200"):
        Stand("witmotion", baud=9600)
    fixed_module(monkeypatch, emulator.FACTORY_REGISTERS)
    with pytest.raises(RunError, match=r"too few for a timeout of 100 ms.*save a rate of 200 Hz"):
        Stand("witmotion")


def test_zero_rates_at_rest_are_fresh_but_frozen_or_blank_samples_go_stale():
    stand = Stand("witmotion")
    stand.run(300)
    assert (stand.age_ms < 10, stand.imu["gyro"].any()) == (True, False)
    for content in (HWT905[11:33] + HWT905[77:88], b"".join(protocol.pack(k, [0] * 4) for k in (0x51, 0x52, 0x59))):
        stand = Stand("witmotion")
        stand.device.link.emulator._pack_sample = lambda *_, content=content: content
        stand.run(250)
        assert stand.age_ms > 200


def test_samples_that_waited_while_other_devices_were_set_up_are_not_taken_for_fresh():
    stand = Stand("witmotion")
    stand.device.prepare()
    link = stand.device.link
    for _ in range(200):
        stand.time_ns += 10 * MS
        link.pass_time(stand.time_ns)
    while len(link._arrivals) > 4096 // protocol.SAMPLE_BYTES:  # Linux keeps the oldest 4 KiB.
        link._arrivals.pop()
    stand.truth["gyro"] = (0, 0, 1)
    stand.device.collect(stand.time_ns)
    assert (stand.imu["gyro"][2], stand.age_ms < 10) == (pytest.approx(1, abs=0.01), True)
