"""The C core on an emulated board, in device time."""

import hashlib
import random
import re

import numpy as np
import pytest
from teensy_host import DYNAMIXEL, ICS, Host, servo

from rtcontrol_drivers.emulate import Emulator
from rtcontrol_drivers.kondo import emulator as kondo
from rtcontrol_drivers.kondo.protocol import CENTRE, FREE, RAD_PER_COUNT
from rtcontrol_drivers.teensy.emulator import Teensy
from rtcontrol_drivers.teensy.protocol import FIRMWARE, C, frame, new, unframe

MS = 1_000_000
WRAP_NS = (1 << 32) * 1000


class Scripted(Emulator):
    """Answers the requests that it knows, all in hex."""

    def __init__(self, script):
        self.script = {bytes.fromhex(request): bytes.fromhex(reply) for request, reply in script.items()}

    def feed(self, data, now_ns):
        return self.script.get(data, b"")


class Desk(Host):
    """Two Kondo servos that stay where they are put. The board's clock wraps 50 ms after its start."""

    def __init__(self, buses=None):
        self.servos = [kondo.Servo(1), kondo.Servo(2)]
        self.chain = kondo.Chain(self.servos)
        self.board = Teensy(buses or {1: self.chain}, WRAP_NS - 50 * MS)
        self.sent = []
        self.board.on_request = lambda now_ns, uart, request: self.sent.append((now_ns, request))
        super().__init__(lambda data, answered: self.board.feed(data, 0))

    @property
    def goals(self):
        return [each.goal for each in self.servos]

    def wait(self, ms):
        self.board.run(self.board.pins.now_ns + round(ms * MS))

    def ready(self, servos=None, **changes):
        assert self.configure(servos or [servo(1), servo(2)], **changes) == C.RESULT_DONE
        self.wait(20)
        return self

    def follow(self, goals, ms=10):
        for _ in range(ms // 10):
            self.command(goals)
            self.wait(10)
        return self

    def put(self, number, count):
        self.servos[number].reading["position"] = (count - CENTRE) * RAD_PER_COUNT

    def status(self):
        return self.state()[["phase", "latch"]].item()

    def requests(self):
        return {request.hex(" ").upper() for _, request in self.sent}


def test_a_change_of_layout_comes_with_a_new_version():
    text = re.sub(r"/\*.*?\*/|\s", "", (FIRMWARE / "core" / "protocol.h").read_text(), flags=re.DOTALL)
    assert (C.PROTOCOL_VERSION, hashlib.sha256(text.encode()).hexdigest()[:8]) == (3, "812dc731")


def test_frames_are_cobs_and_crc32():
    # The CRC is the standard check value, CBF43926.
    assert frame(b"123456789") == b"\0\x0e123456789\x26\x39\xf4\xcb\0"
    assert frame(b"\x11\0\0\x22")[:6] == b"\0\x02\x11\x01\x06\x22"
    assert frame(bytes(range(1, 256)))[:258] == b"\0\xff" + bytes(range(1, 255)) + b"\x06\xff"


def test_both_ends_agree_on_frames_of_any_length():
    desk = Desk()
    generator = random.Random(0)
    for length in range(new("Configure").itemsize - 7):
        for lowest in (0, 1):  # The second has no zeros, and so fills whole blocks.
            tail = bytes(generator.choices(range(lowest, 4), k=length))
            assert unframe(frame(tail).strip(b"\0")) == tail
            assert desk.ask(C.PACKET_HELLO, "Identity", bytes(8) + tail)["header"]["sequence"] == desk.sequence


def test_it_starts_silent_and_noise_moves_nothing():
    desk = Desk()
    generator = random.Random(1)
    desk.command([8000, 8000])
    desk.wait(20)
    assert (desk.sent, desk.status()) == ([], (C.PHASE_UNCONFIGURED, C.LATCH_NONE))

    desk.ready().state()
    sound = desk.command_frame([8000, 8000])
    flipped = [
        sound[:k] + bytes([sound[k] ^ 1 << b]) + sound[k + 1 :] for k in range(1, len(sound) - 1) for b in range(8)
    ]
    cut = [sound[:k] + b"\0" for k in range(len(sound) - 1)]
    for noise in (b"AT\r", b"AT+GCAP\r", b"~\0x\xf0~", generator.randbytes(20_000), b"\1" * 3000, *flipped, *cut):
        assert desk.board.feed(noise, 0) == b""
    desk.exchange(desk.command_frame([8000]), False)  # For another number of servos.
    desk.wait(5)
    assert (desk.goals, desk.status()[0]) == ([FREE, FREE], C.PHASE_READY)
    assert desk.follow([7510, 7490]).goals == [7510, 7490]


@pytest.mark.parametrize(
    "changes",
    [
        {"protocol": C.PROTOCOL_VERSION + 1},
        {"servo_count": 33},
        {"analog_count": 9},
        {"timeout_us": 2_000_000},
        {"cycle_us": 20_001},
        {"buses": [(0, C.BUS_ICS, 0)]},
        {"buses": [(115_200, 7, 0)]},
        {"servos": [servo(1), servo(1)]},
        {"servos": [servo(32)]},
        {"servos": [servo(1, uart=2)]},
        {"servos": [servo(1, uart=9)]},
        {"servos": [servo(1, low=0)]},  # That goal would mean Free.
        {"servos": [servo(1, low=9000, high=8000)]},
        {"servos": [servo(1, speed=0)]},
    ],
)
def test_a_bad_configuration_is_refused_whole(changes):
    desk = Desk()
    assert desk.configure(**{"servos": [servo(1)], **changes}) == C.RESULT_INVALID
    desk.wait(5)
    assert desk.sent == []


def test_goals_start_from_the_servo_and_keep_to_the_limits():
    desk = Desk().ready([servo(1, high=8000), servo(2, low=7000, speed=1234)])
    desk.put(0, 6000)
    desk.wait(10)
    desk.sent.clear()
    desk.follow([65535, 0], 500)
    for head, start, end, speed in ((0x81, 6000, 8000, 10_000), (0x82, 7500, 7000, 1234)):
        times_ns, goals = np.array([(at, sent[1] << 7 | sent[2]) for at, sent in desk.sent if sent[0] == head]).T
        expected = start + np.sign(end - start) * np.minimum(speed * (times_ns - times_ns[0]) / 1e9, abs(end - start))
        assert goals == pytest.approx(expected, abs=speed * 0.002 + 1)
        assert goals[-1] == end


def test_a_servo_armed_past_a_limit_comes_back_as_it_is_told_and_never_goes_out():
    desk = Desk().ready([servo(1, high=7400), servo(2, low=7600)])
    for asked, told in (([7600, 7400], [7500, 7500]), ([7450, 7550], [7450, 7550]), ([7500, 7500], [7450, 7550])):
        assert desk.follow(asked, 50).goals == told


def test_a_silent_host_is_stopped_within_its_timeout_and_the_stop_latches():
    desk = Desk().ready().follow([8500, 7400], 200)
    desk.command([8500, 7400])
    for _ in range(19):  # Polls alone do not feed the watchdog.
        desk.wait(5)
        assert (desk.status()[0], desk.goals) == (C.PHASE_FOLLOWING, [8500, 7400])
    desk.wait(4.5)
    frozen = [7500 + 169, 7400]  # Within 0.1 rad of where each is.
    assert (desk.status(), desk.goals) == ((C.PHASE_HOLDING, C.LATCH_HOST_SILENT), frozen)

    desk.put(0, 7000)  # The goal does not follow a joint that sinks.
    assert desk.follow([9000, 9000], 50).goals == frozen
    assert (desk.hello()["holding"], desk.configure([servo(1)])) == (2, C.RESULT_BUSY)
    desk.command([0, 0], C.ORDER_LIMP)
    assert desk.follow([9000, 9000], 50).goals == [FREE, FREE]
    assert desk.ready().follow([7010, 7510]).goals == [7010, 7510]


def test_old_and_repeated_commands_are_dropped():
    desk = Desk().ready().follow([7510, 7510])
    repeated = desk.command_frame([7520, 7520])
    desk.follow([7530, 7530]).exchange(repeated, False)
    desk.wait(5)
    assert desk.goals == [7530, 7530]
    desk.state_us = int(desk.state_us) - 101_000 & 0xFFFF_FFFF
    desk.exchange(desk.command_frame([7540, 7540]), False)
    desk.wait(5)
    assert desk.goals == [7530, 7530]


@pytest.mark.parametrize("silence_ms", [0, 200], ids=["following", "holding"])
def test_the_estop_frees_every_servo_and_latches(silence_ms):
    desk = Desk().ready().follow([7600, 7400], 20)
    desk.wait(silence_ms)
    for open_ms, goals in ((0.3, [7600, 7400]), (1.2, [FREE, FREE])):  # The first is a spike.
        desk.board.pins.estop_open = True
        desk.wait(open_ms)
        desk.board.pins.estop_open = False
        desk.wait(2.3)
        assert desk.goals == goals
    assert (desk.follow([7600, 7400], 20).goals, desk.status()) == ([FREE, FREE], (C.PHASE_LIMP, C.LATCH_ESTOP))
    desk.board.pins.estop_open = True
    assert desk.ready().follow([7600, 7400]).goals == [FREE, FREE]
    desk.board.pins.estop_open = False
    assert desk.ready().follow([7600, 7400], 20).goals == [FREE, FREE]  # The servos may still be powering up.
    desk.wait(600)
    assert desk.ready().follow([7600, 7400], 20).goals == [7600, 7400]


def test_an_ics_line_stays_idle_while_its_servos_power_up_after_an_estop():
    desk = Desk().ready().follow([7600, 7400], 20)
    desk.board.pins.estop_open = True
    desk.wait(300)
    desk.board.pins.estop_open = False
    desk.sent.clear()
    desk.ready().wait(500)
    assert not desk.sent
    desk.wait(100)
    assert desk.ready().follow([7600, 7400], 20).goals == [7600, 7400]


@pytest.mark.parametrize("power_is_cut", [False, True])
def test_after_an_estop_a_silent_kondo_is_told_to_go_limp_only_while_others_show_that_the_power_is_on(power_is_cut):
    desk = Desk().ready().follow([7600, 7400], 20)
    feed = desk.chain.feed
    silent_ids = {1, 2} if power_is_cut else {2}
    desk.chain.feed = lambda data, now_ns: b"" if data[0] & 0x1F in silent_ids else feed(data, now_ns)
    desk.board.pins.estop_open = True
    desk.wait(105)
    desk.sent.clear()
    desk.wait(300)
    assert bool(desk.sent) != power_is_cut

    silent_ids.clear()
    desk.wait(20)
    assert desk.goals == ([7600, 7400] if power_is_cut else [FREE, FREE])
    desk.sent.clear()
    desk.wait(50)
    assert not desk.sent


@pytest.mark.parametrize(
    ("error", "torque", "flags"),
    [(0x01, 1, 0), (0x01, 0, 0x01), (0x21, 1, 0x21)],
    ids=["voltage", "voltage shuts it down", "then an overload"],
)
def test_a_dynamixels_voltage_flag_stops_the_robot_only_if_it_costs_the_torque(error, torque, flags):
    table = bytearray(256)
    table[132:134] = (2048).to_bytes(2, "little")
    table[64] = 1
    table[70] = 0x01

    def feed(request, now_ns):
        data = table[request[8] : request[8] + request[10]] if request[7] == 2 else b""
        return with_crc(f"FF FF FD 00 01 {4 + len(data):02X} 00 55 80 {data.hex()}") if request[4] == 1 else b""

    bus = Scripted({})
    bus.feed = feed
    desk = Desk({1: bus}).ready([servo(1, low=0, high=4095)], buses=[DYNAMIXEL]).follow([2048], 150)
    assert desk.status() == (C.PHASE_FOLLOWING, C.LATCH_NONE)
    table[64] = torque
    table[70] = error
    state = desk.follow([2048], 20).state()
    assert state["servos"]["flags"][0] & C.SERVO_ERRORS == flags
    assert state["phase"] == (C.PHASE_HOLDING if flags else C.PHASE_FOLLOWING)


def test_a_servo_that_comes_back_gets_no_goal_and_the_others_hold():
    desk = Desk().ready().follow([7600, 7400], 20)
    lost = desk.chain.servos.pop(2)
    desk.follow([7600, 7400], 110)
    desk.chain.servos[2] = lost
    lost.goal = FREE
    assert desk.follow([7700, 7300], 50).goals == [7600, FREE]
    assert desk.state()["servos"]["flags"][:2].tolist() == [C.SERVO_FRESH, C.SERVO_DROPPED]


def test_it_does_not_arm_with_a_servo_missing():
    desk = Desk().ready([servo(1), servo(3)]).follow([7600, 7600])
    assert (desk.goals, desk.status()) == ([FREE, FREE], (C.PHASE_LIMP, C.LATCH_SERVO))


def test_a_hold_with_no_host_ends_when_a_servo_is_hot():
    desk = Desk().ready().follow([7600, 7400], 20)
    desk.wait(200)
    desk.servos[1].reading["temperature_c"] = 80
    desk.wait(20)
    assert (desk.goals, desk.state()["servos"]["temperature_c"][1]) == ([FREE, FREE], 80)


def test_a_host_that_stops_reading_holds_nothing_up():
    desk = Desk().ready()
    desk.state()
    for k in range(500):
        desk.board.receive(desk.framed(C.PACKET_POLL) + desk.command_frame([7500 + k // 2, 7500]))
        desk.wait(0.1)
    desk.wait(3)
    assert (desk.goals, desk.board.pins.fed_ns) == ([7749, 7500], desk.board.pins.now_ns)
    frames = list(filter(None, desk.board.feed(b"", 0).split(b"\0")))
    assert 0 < len(frames) < 500
    assert all(map(unframe, frames))  # Whole ones were dropped, and none was cut.


def test_ics_bytes_match_the_vectors():
    script = {"81 00 00": "01 39 68", "82 00 00": "02 36 58", "9F 00 00": "1F 3E 40"}
    script |= {"81 1B 2C": "01 39 68", "82 3A 4C": "02 36 58", "9F 59 6C": "1F 3E 40"}
    desk = Desk({1: Scripted(script)})
    desk.ready([servo(each, low=3500, high=11500, speed=C.MAX_SPEED) for each in (1, 2, 31)])
    assert desk.state()["servos"]["position"][:3].tolist() == [7400, 7000, 8000]
    assert desk.follow([3500, 7500, 11500], 80).requests() >= script.keys()
    assert (desk.board.pins.bauds[0], desk.board.pins.even_parity[0]) == (1_250_000, True)


@pytest.mark.parametrize(
    ("baud", "reply", "echoes", "told", "position"),
    [
        (115_200, "80 3A 4C", True, True, 7500),
        (115_200, "80 3A 4C", True, False, 0),  # Its own echo is never taken for a position.
        (1_250_000, "00 3A 4C", False, False, 7500),
        (1_250_000, "80 3A 4C", False, False, 0),
        (1_250_000, "00 3A 4C", False, True, 0),
    ],
)
def test_id_0_and_the_echo(baud, reply, echoes, told, position):
    desk = Desk({1: Scripted({"80 00 00": reply})})
    desk.board.pins.echoes[0] = echoes
    assert desk.ready([servo(0)], buses=[(baud, C.BUS_ICS, told)]).state()["servos"]["position"][0] == position


def test_one_wild_ics_reply_is_not_believed():
    bus = Scripted({"81 00 00": "01 3A 4C", "A1 04": "21 04 57"})
    desk = Desk({1: bus}).ready([servo(1)])
    sound = bus.script
    bus.script = Scripted({"81 00 00": "01 32 4C", "A1 04": "21 04 17"}).script  # One bit of each is flipped.
    desk.wait(2)
    bus.script = sound
    for _ in range(4):
        assert desk.state()["servos"][["position", "temperature_c"]][0].item() == (7500, 60)
        desk.wait(1)
    assert desk.state()["corrupt"] == 1


@pytest.mark.parametrize("flipped", ["01 3A 6C", "01 3A 44"])
def test_a_limp_ics_servo_never_reports_one_flipped_low_bit(flipped):
    bus = Scripted({"81 00 00": "01 3A 4C", "A1 04": "21 04 57"})
    desk = Desk({1: bus}).ready([servo(1)])
    sound = bus.script
    bus.script = Scripted({"81 00 00": flipped, "A1 04": "21 04 57"}).script
    desk.wait(2)
    bus.script = sound
    for _ in range(8):
        assert desk.state()["servos"]["position"][0] == 7500
        desk.wait(1)


def access(desk, instruction, address=0, data=b""):
    packet = new("Access")
    packet[["instruction", "address", "length"]] = instruction, address, len(data)
    packet["data"][0, : len(data)] = list(data)
    heard = desk.board.feed(desk.framed(C.PACKET_ACCESS, packet.tobytes()), 0)
    desk.wait(5)
    answer = new("Answer", unframe((heard + desk.board.feed(b"", 0)).strip(b"\0")))[0]
    return answer["result"], answer["data"][: answer["length"]].tobytes().hex(" ").upper()


def test_dynamixel_bytes_match_the_vectors():
    head = "FF FF FD 00 "
    empty = "FF FF FD 00 01 04 00 55 00 A1 0C"
    script = {
        head + "01 03 00 01 19 4E": head + "01 07 00 55 00 06 04 26 65 5D",
        head + "01 07 00 02 84 00 04 00 1D 15": head + "01 08 00 55 00 A6 00 00 00 8C C0",
        head + "01 06 00 03 62 00 05 68 E4": empty,
        head + "01 06 00 03 62 00 00 76 E4": head + "01 04 00 55 07 B0 8C",
        head + "01 03 00 08 2F 4E": empty,
    }
    bus = Scripted(script)
    desk = Desk({1: bus}).ready(
        [servo(each, low=0, high=4095, speed=C.MAX_SPEED) for each in (1, 2)], buses=[DYNAMIXEL]
    )
    assert access(desk, 1) == (C.RESULT_DONE, "06 04 26")
    assert access(desk, 2, 132, bytes(4)) == (C.RESULT_DONE, "A6 00 00 00")
    assert access(desk, 3, 98, b"\5") == access(desk, 8) == (C.RESULT_DONE, "")
    assert access(desk, 3, 98, b"\0") == (C.RESULT_NO_REPLY, "")  # The servo refuses.
    access(desk, 3, 112, bytes.fromhex("FF FF FD FF"))
    assert any(request.startswith(head + "01 0A 00 03 70 00 FF FF FD FD FF") for request in desk.requests())

    def feed(request, now_ns):
        if request[7:11] == bytes([2, 126, 0, 10]):
            return with_crc(head + f"{request[4]:02X} 0F 00 55 00 FF FF FD FD 00 00 00 00 08 00 00")
        return with_crc(head + f"{request[4]:02X} 04 00 55 00") if request[7] == 3 else b""

    assert feed(bytes.fromhex(head + "01 07 00 02 7E 00 0A"), 0)[-2:] == b"\x61\0"  # The stuffed vector.
    bus.feed = feed
    desk.wait(10)
    assert desk.state()["servos"][["current", "velocity", "position"]][0].item() == (-1, 253, 2048)
    desk.sent.clear()
    desk.follow([150, 170], 60)
    assert head + "FE 11 00 83 74 00 04 00 01 96 00 00 00 02 AA 00 00 00 82 87" in desk.requests()
    writes = [request for _, request in desk.sent if request[4] == 1 and request[7] == 3]
    assert [writes[0][8], writes[1:]] == [116, [bytes.fromhex(head + "01 06 00 03 40 00 01 DB 66")]]


def with_crc(text):
    packet = bytes.fromhex(text)
    crc = 0
    for bit in f"{int.from_bytes(packet):b}":
        crc = (crc << 1 & 0xFFFF) ^ (0x8005 if crc >> 15 != int(bit) else 0)
    return packet + crc.to_bytes(2, "little")


@pytest.mark.parametrize(("address", "length"), [(64, 1), (63, 2), (7, 1), (102, 2), (116, 4), (113, 4), (224, 1)])
def test_setting_up_cannot_turn_a_dynamixel_on(address, length):
    desk = Desk({1: Scripted({})}).ready([servo(1, low=0, high=4095)], buses=[DYNAMIXEL])
    assert access(desk, 3, address, b"\1" * length) == (C.RESULT_INVALID, "")


@pytest.mark.parametrize("uarts", [2, 4])
def test_22_servos_are_commanded_and_read_at_500_hz(uarts):
    """At 1.25 Mbit/s, with a turnaround of 100 us."""
    chains = {uart: kondo.Chain(map(kondo.Servo, range(uart - 1, 22, uarts))) for uart in range(1, uarts + 1)}
    desk = Desk(chains).ready([servo(k, uart=k % uarts + 1) for k in range(22)], buses=[ICS] * uarts)
    desk.follow([7600] * 22).sent.clear()
    state = desk.follow([7600] * 22, 200).state()
    for k in range(22):
        times_ns = [at for at, request in desk.sent if request[0] == 0x80 + k and request[1]]
        assert len(times_ns) >= 100
        assert np.diff(times_ns).max() <= 2.01 * MS
    assert (state["time_us"] - state["servos"]["measured_us"][:22]).max() <= 2010
    assert state["lost"] == 0
    assert (22 // uarts) * (100 + 66 / 1.25) < state["pass_us"].max() < 2000
