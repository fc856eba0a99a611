"""The vectors are the examples of Robotis's manuals, or were worked out from their rules by other code."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rtcontrol_drivers.dynamixel import protocol as p
from rtcontrol_drivers.dynamixel.emulator import Chain
from rtcontrol_drivers.dynamixel.models import FEETECH, MODELS, PROTOCOL_1, RAD_PER_COUNT
from rtcontrol_drivers.dynamixel.servo import Servo

h = bytes.fromhex
quick = settings(max_examples=150, deadline=None, derandomize=True, database=None)
# Bytes that make headers and stuffing are far more common here than by chance.
tricky = st.lists(
    st.sampled_from([b"\xff", b"\xff\xff", b"\xff\xff\xfd", b"\xfd", b"\0", b"\1"]) | st.binary(max_size=3), max_size=30
).map(b"".join)

PACKETS = [
    (2, 1, "01", "FF FF FD 00 01 03 00 01 19 4E"),
    (2, 1, "55 00 06 04 26", "FF FF FD 00 01 07 00 55 00 06 04 26 65 5D"),
    (2, 254, "01", "FF FF FD 00 FE 03 00 01 31 42"),
    (2, 2, "55 00 06 04 26", "FF FF FD 00 02 07 00 55 00 06 04 26 6F 6D"),
    (2, 1, "02 84 00 04 00", "FF FF FD 00 01 07 00 02 84 00 04 00 1D 15"),
    (2, 1, "03 74 00 00 02 00 00", "FF FF FD 00 01 09 00 03 74 00 00 02 00 00 CA 89"),
    (2, 1, "55 00", "FF FF FD 00 01 04 00 55 00 A1 0C"),
    (2, 1, "08", "FF FF FD 00 01 03 00 08 2F 4E"),
    (2, 1, "55 00 77 00", "FF FF FD 00 01 06 00 55 00 77 00 C3 69"),
    (2, 2, "55 00 24", "FF FF FD 00 02 05 00 55 00 24 8B A9"),
    (2, 254, "92 01 90 00 02 00 02 92 00 01 00", "FF FF FD 00 FE 0D 00 92 01 90 00 02 00 02 92 00 01 00 1A 05"),
    (2, 1, "03 40 00 01", "FF FF FD 00 01 06 00 03 40 00 01 DB 66"),
    (2, 1, "03 62 00 05", "FF FF FD 00 01 06 00 03 62 00 05 68 E4"),
    (2, 1, "55 80", "FF FF FD 00 01 04 00 55 80 A2 8F"),
    (2, 1, "03 74 00 FF FF FD FF", "FF FF FD 00 01 0A 00 03 74 00 FF FF FD FD FF 23 E5"),
    (2, 1, "55 00 FF FF FD 00 00 00 00 08 00 00", "FF FF FD 00 01 0F 00 55 00 FF FF FD FD 00 00 00 00 08 00 00 61 00"),
    (1, 1, "01", "FF FF 01 02 01 FB"),
    (1, 1, "00", "FF FF 01 02 00 FC"),
    (1, 1, "02 2B 01", "FF FF 01 04 02 2B 01 CC"),
    (1, 1, "00 20", "FF FF 01 03 00 20 DB"),
    (1, 254, "03 03 01", "FF FF FE 04 03 03 01 F6"),
    (1, 1, "08", "FF FF 01 02 08 F4"),
    (1, 1, "24", "FF FF 01 02 24 D8"),
    (1, 254, "92 00 02 01 1E 02 02 24", "FF FF FE 09 92 00 02 01 1E 02 02 24 1D"),
]


def chain(model, **counts):
    servos = [Servo(int(name[2:]), MODELS[model]) for name in counts]
    for servo, count in zip(servos, counts.values(), strict=True):
        servo.reading["position"] = (count - 2048) * RAD_PER_COUNT
    return Chain(servos)


@pytest.mark.parametrize(("version", "servo_id", "body", "packet"), PACKETS)
def test_packets_match_the_manuals(version, servo_id, body, packet):
    assert p.pack(version, servo_id, h(body)[0], h(body)[1:]) == h(packet)
    assert list(p.Decoder(version).feed(h(packet))) == [(servo_id, h(body))]


def test_the_crc_has_its_check_value():
    assert p.crc16(np.array(bytearray(b"123456789")), 0, 9, 0) == 0xFEE8


def test_group_instructions_match_the_manuals():
    assert p.pack_sync_write(2, 116, {1: h("96000000"), 2: h("AA000000")}) == h(
        "FF FF FD 00 FE 11 00 83 74 00 04 00 01 96 00 00 00 02 AA 00 00 00 82 87"
    )
    assert p.pack_sync_write(1, 30, {0: h("10005001"), 1: h("20026003")}) == h(
        "FF FF FE 0E 83 1E 04 00 10 00 50 01 01 20 02 60 03 67"
    )
    assert p.pack_sync_write(1, 42, {1: h("0008"), 2: h("0004")}) == h("FF FF FE 0A 83 2A 02 01 00 08 02 00 04 39")
    assert p.pack_group_read(1, p.BULK_READ, {1: 36, 2: 36}, 6) == h("FF FF FE 09 92 00 06 01 24 06 02 24 0F")


def test_emulated_servos_give_the_manuals_answers():
    request = p.pack_group_read(2, p.SYNC_READ, {1: 132, 2: 132}, 4)
    assert request == h("FF FF FD 00 FE 09 00 82 84 00 04 00 01 02 CE FA")
    assert chain("XM430-W210", id1=166, id2=2079).feed(request, 0) == h(
        "FF FF FD 00 01 08 00 55 00 A6 00 00 00 8C C0  FF FF FD 00 02 08 00 55 00 1F 08 00 00 BA BE"
    )
    request = p.pack_group_read(2, p.FAST_SYNC_READ, {3: 132, 7: 132, 4: 132}, 4)
    assert request == h("FF FF FD 00 FE 0A 00 8A 84 00 04 00 03 07 04 20 F2")
    assert chain("XM430-W210", id3=166, id7=2079, id4=1023).feed(request, 0) == h(
        "FF FF FD 00 FE 19 00 55 00 03 A6 00 00 00 84 08 00 07 1F 08 00 00 16 CA 00 04 FF 03 00 00 D1 9E"
    )
    assert chain("MX-64(2.0)", id3=166).feed(request, 0) == b""

    locked = chain("XM430-W210", id1=0)
    locked.feed(h("FF FF FD 00 01 06 00 03 40 00 01 DB 66"), 0)
    assert locked.feed(p.pack(2, 1, p.WRITE, h("09 00 00")), 0) == h("FF FF FD 00 01 04 00 55 07 B0 8C")


def test_sign_and_magnitude_encoding():
    older = chain("MX-64", id1=2048)
    feetech = chain("STS3215", id1=2048)
    older.servos[0].reading["velocity"] = -100 * PROTOCOL_1.rad_s_per_count
    older.servos[0].reading["torque"] = 0.512 * 6.0
    assert older.feed(h("FF FF FE 09 92 00 06 01 24 06 02 24 0F"), 0) == h("FF FF 01 08 00 00 08 64 04 00 02 84")
    feetech.servos[0].reading["velocity"] = -100 * FEETECH.rad_s_per_count
    request = p.pack_group_read(1, p.SYNC_READ, {1: 56, 2: 56}, 4)
    assert request == h("FF FF FE 06 82 38 04 01 02 3A")
    assert feetech.feed(request, 0) == h("FF FF 01 06 00 00 08 64 80 0C")


@quick
@given(st.sampled_from([1, 2]), st.lists(tricky, min_size=1, max_size=4), st.integers(1, 40))
def test_any_payload_is_decoded_however_the_stream_is_split(version, bodies, step):
    stream = b"".join(p.pack(version, 7, p.WRITE, body) for body in bodies)
    decoder = p.Decoder(version)
    found = [packet for at in range(0, len(stream), step) for packet in decoder.feed(stream[at : at + step])]
    assert found == [(7, bytes([p.WRITE]) + body) for body in bodies]


@quick
@given(st.sampled_from([1, 2]), tricky)
def test_a_decoder_finds_its_way_again_after_any_bytes(version, junk):
    packet = p.pack_status(version, 7, 0, b"\1\2\3\4")
    assert [*p.Decoder(version, 16).feed(junk + 5 * packet)][-1].body.endswith(b"\1\2\3\4")


@pytest.mark.parametrize("version", [1, 2])
def test_no_flipped_bit_passes(version):
    packet = p.pack_status(version, 7, 0, h("FF FF FD 00 12 34"))
    for bit in range(8 * len(packet)):
        flipped = (int.from_bytes(packet) ^ 1 << bit).to_bytes(len(packet))
        assert not list(p.Decoder(version).feed(flipped))


@quick
@given(st.sampled_from(["MX-64", "XL330-M288", "STS3215"]), st.sampled_from([1, 254]), st.data(), tricky)
def test_no_instruction_breaks_the_emulator(model, servo_id, data, parameters):
    servos = chain(model, id1=2048)
    version = MODELS[model].family.version
    instruction = data.draw(st.sampled_from([1, 2, 3, 4, 8, 0x82, 0x83, 0x8A, 0x92, 0x9A]))
    servos.feed(p.pack(version, servo_id, instruction, parameters), 0)
    assert servos.feed(p.pack(version, servos.servos[0]["id"], p.PING), 0)
