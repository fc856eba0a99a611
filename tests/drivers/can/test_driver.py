"""What is particular to CAN. The fault suite has the rest."""

import contextlib
import os
import select
import signal
import struct
import subprocess
import sys
from operator import call
from unittest import mock

import can
import numpy as np
import pytest
from drivers.bench import JOINTS, robot_file, write_robot
from drivers.can.conftest import RIGS

from rtcontrol.errors import InputError, RunError
from rtcontrol.loop.device import find_driver
from rtcontrol.loop.timer import Timer
from rtcontrol.policy.goals import GOAL
from rtcontrol.robot.file import load_robot
from rtcontrol.runtime.supervisor import Supervisor
from rtcontrol.settings import Settings
from rtcontrol.signals import Signals
from rtcontrol.state import Drive, Mode, Request
from rtcontrol_drivers.can import frames
from rtcontrol_drivers.can.port import open_port, require_setup
from rtcontrol_drivers.emulate import pseudo_terminal


def refusal(b):
    b.run(0.05)
    b.ask(Request.ARM)
    assert b.modes.mode == Mode.OFF
    assert not any(motor.enabled for motor in b.motors.values())
    return b.refusal


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("RS02", [(frames.EXTENDED | 0x1200FD01, "28700000D0070000")]),
        ("DM4310", [(0x7FF, "0100331500000000"), (0x7FF, "01005509D0070000")]),
    ],
)
def test_the_set_up_frames_match_the_vectors(bench, model, expected):
    b = bench(model, timeout_s=0.1)
    heard = []
    feed = b.port.bus.feed
    b.port.bus.feed = lambda frame, now_ns: heard.append(frame) or feed(frame, now_ns)
    b.arm()
    assert {(identifier, bytes.fromhex(data)) for identifier, data in expected} <= set(heard)
    if model == "DM4310":
        assert feed((0x7FF, bytes.fromhex("0100331500000000")), 0) == [(0x11, bytes.fromhex("0100331500004841"))]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"device": {"model": "RS2"}}, "Did you mean 'RS02'"),
        ({"device": {"model": None}}, "no model"),
        ({"device": {"interface": "socket"}}, "Did you mean 'socketcan'"),
        ({"device": {"bitrate": 250_000}}, "96%.*lower rate_hz to 182"),
        ({"joints": {"knee": {"kd": 6}}}, "joints.knee: the robot file's kd is 6 .* 0 to 5"),
        ({"joints": {"knee": {"kd": 0.002, "settings": {"model": "ak80-9"}}}}, "steps of 0.0012"),
        ({"joints": {"knee": {"kd": 0, "settings": {"model": "DM4310"}}}}, "run away"),
        ({"joints": {"knee": {"gear": 10}}}, "counts only to 12.6"),
        ({"joints": {"knee": {"drive": "position"}}}, 'Use "pd"'),
        ({"joints": {"knee": {"drive": "torque", "max_torque_nm": 20}}}, "Lower it to 17"),
    ],
)
def test_a_robot_file_that_cannot_work_is_refused_at_load(bench, changes, words):
    with pytest.raises(InputError, match=words):
        bench("RS02", **changes)


def test_every_policys_gains_are_checked(tmp_path):
    robot = load_robot(robot_file(tmp_path, RIGS["RS02"], device={"interface": "virtual"}))
    goals = np.zeros((3, 3), GOAL)
    goals["kp"][1, 0] = 600
    with pytest.raises(InputError, match="knee: the policy's kp is 600"):
        call(*find_driver("bus", robot, Signals(3), Timer(1), None, True, goals))


def test_a_motor_with_no_watchdog_must_be_accepted_by_name(bench):
    assert 'accept_no_watchdog = ["AK80-9"]' in refusal(bench("AK80-9", device={"accept_no_watchdog": ["AK10-9"]}))


def test_another_model_is_refused(bench):
    b = bench("DM4310")
    b.motors["hip"].registers[22] = struct.pack("<f", 50)
    assert refusal(b).startswith("hip (id 3 on bus) has ranges = { position_rad = 12.5, velocity_rad_s = 50, torque")
    bench("DM4310", joints={"hip": {"settings": {"ranges": {"velocity_rad_s": 50}}}}).arm()
    b = bench("RS02")
    b.motors["hip"].registers[frames.RS_TORQUE_LIMIT] = struct.pack("<f", 60)
    assert refusal(b).startswith("hip (id 3 on bus) has a torque limit of 60 N m")


def test_a_damiao_id_that_would_garble_its_state_is_refused(bench):
    b = bench("DM4310", joints={"hip": {"id": 0x14}})
    _, data = b.motors["hip"].answer(*frames.special_command(0x14, frames.DISABLE), 0)
    assert data[0] >> 4 == frames.DM_ENABLED  # It is disabled, and yet seems to say otherwise.
    assert "hip has id 20, and a Damiao with an id over 15" in refusal(b)


@pytest.mark.parametrize(
    ("model", "firmware", "words"),
    [
        ("RS02", (0, 2, 3, 4), "has firmware 0.2.3.4, and an RS02 before 0.2.3.6 applies kp and kd 42% too strongly"),
        ("RS01", (0, 1, 3, 3), "has firmware 0.1.3.3, and an RS01 before 0.1.3.4"),
        ("RS02", None, "does not report its firmware version"),
        ("RS03", (0, 6, 0, 2), "is an RS06, as its firmware version"),
    ],
)
def test_a_robstride_with_wrong_gains_or_of_another_model_is_refused_by_its_firmware(bench, model, firmware, words):
    b = bench("RS02", device={"model": model})
    b.motors["hip"].firmware = firmware
    assert refusal(b).startswith(f"hip (id 3 on bus) {words}")


@pytest.mark.parametrize("hip", [{"settings": {"firmware": "0.2.3.10"}}, {"drive": "torque"}])
def test_a_robstride_that_reports_no_version_arms_if_its_gains_are_known_to_be_right_or_unused(bench, hip):
    b = bench("RS02", joints={"hip": hip})
    b.motors["hip"].firmware = None
    b.arm()


@pytest.mark.parametrize(
    ("changes", "setting"),
    [
        ({"faults": {"split_one_in": 5}}, "faults.split_one_in"),
        ({"device": {"accept_no_watchdog": ["AK809"]}}, "'AK809' in accept_no_watchdog"),
        ({"device": {"options": {"sleep_after_open": 0}}}, "options.sleep_after_open"),
        ({"device": {"model": "RS03", "firmware": "0.3.1.9"}}, "`firmware` for knee"),
        (
            {"device": {"ranges": {"kp": 400}}, "joints": {name: {"settings": {"model": "RS02"}} for name in JOINTS}},
            "the bus's `ranges`",
        ),
    ],
)
def test_a_setting_that_would_be_ignored_keeps_the_robot_from_arming(bench, changes, setting):
    assert f"{setting} has no effect" in refusal(bench("RS02", **changes))


def test_a_bus_full_of_errors_gets_the_resistance_to_measure(bench):
    assert "about 60 ohms" in refusal(bench("RS02", faults={"corrupt_one_in": 1, "from_s": 0}))


def test_gs_usb_is_never_given_the_timeout_that_blocks_for_ever(monkeypatch):
    """This runs python-can's own gs_usb interface, on a mock of the library below it."""
    library = mock.MagicMock()
    adapter = library.GsUsb.find.return_value
    adapter.read.return_value = False
    adapter.device_capability.fclk_can = 48_000_000
    for name in ("usb", "gs_usb", "gs_usb.constants", "gs_usb.gs_usb", "gs_usb.gs_usb_frame"):
        monkeypatch.setitem(sys.modules, name, library)
    with open_port("gs_usb", f"test{os.getpid()}", 1_000_000, {"bus": 1, "address": 1}, 3, "here") as port:
        assert not any(port.wait(wait_ns) for wait_ns in (100_000, 400_000, 2_300_000))
    sys.modules.pop("can.interfaces.gs_usb")
    assert {each.kwargs["timeout_ms"] for each in adapter.read.call_args_list} == {1}


def test_two_motors_with_one_id_are_refused(bench):
    b = bench("RS02")
    b.motors["hip"].id = b.motors["knee"].id
    assert refusal(b).startswith("knee (id 2 on bus) shares its id with another motor")


def test_replies_that_could_be_mistaken_are_refused(bench):
    b = bench("DM4310", joints={"hip": {"id": 0x11, "settings": {"model": "MiniCheetah"}}})
    assert refusal(b).startswith("ankle (id 1 on bus) replies on the id of hip")
    b.motors["hip"].reply_id = b.motors["ankle"].reply_id = 0
    assert refusal(b).startswith("ankle (id 1 on bus) sends replies that cannot be told from those of hip")


def test_a_watchdog_that_does_not_stick_is_refused(bench):
    class Deaf(dict):
        def __setitem__(self, key, value):
            pass

    b = bench("RS02")
    b.motors["hip"].registers = Deaf(b.motors["hip"].registers)
    assert "keeps its watchdog at 0, although 2000 was written" in refusal(b)


def test_three_makes_share_a_bus_and_an_old_command_never_acts(bench):
    models = {"knee": "MiniCheetah", "hip": "DM4310", "ankle": "RS02"}
    b = bench("AK80-9", joints={name: {"settings": {"model": model}} for name, model in models.items()})
    b.motors["knee"].command = (0, 0, 18, 0, 0)
    b.angles[:] = 0
    b.arm().run(0.05)
    assert abs(b.angles).max() < 0.01
    b.run(2.2)
    assert b.angles == pytest.approx([joint["stand_rad"] for joint in JOINTS.values()], abs=0.01)


@pytest.mark.parametrize(("rate_hz", "periods_old"), [(250, 0), (500, 1)])
def test_readings_are_as_fresh_as_the_bus_allows_and_a_lost_one_is_asked_for_again(bench, rate_hz, periods_old):
    b = bench("RS02", rate_hz=rate_hz, faults={"drop_one_in": 30, "from_s": 0}).arm()
    ages = []
    b.run(0.05)
    for _ in range(300):
        b.tick()
        ages += ((b.signals.tick["now_ns"][0] - b.signals.reading["stamp_ns"][0]) / b.robot.period_ns).tolist()
    assert b.signals.blocks["bus_errors"][0, 0] > 15
    assert np.mean(np.array(ages) < periods_old + 0.75) > 0.995


def test_an_old_command_is_not_repeated_after_a_stall(bench):
    b = bench("MiniCheetah").arm()
    b.run(0.1)
    b.stall(2 * b.timeout_s)
    b.device.request()
    assert not any(any(motor.command) for motor in b.motors.values())


def test_a_full_queue_starves_no_motor(bench):
    b = bench("RS02").arm()
    write = b.port.write
    b.port.write = lambda count: write(min(count, 2))
    b.run(2.2)
    assert (b.modes.fault, b.modes.mode) == (None, Mode.HOLDING)
    assert b.signals.blocks["bus_errors"][0, 2] >= 2.2 * 250


def test_the_kernels_queue_is_kept_short(bench):
    b = bench("RS02")
    b.port.outbox["length"] = 8
    write = type(b.port).__base__.write  # The far end does not read.
    assert 3 <= write(b.port, 200) < 20
    assert write(b.port, 3) == 0


def test_a_motor_that_turns_itself_off_or_never_on_is_named(bench):
    b = bench("RS02").arm()
    b.run(0.1)
    b.motors["ankle"].enabled = False
    b.run(0.02)
    assert b.modes.fault.startswith("ankle on bus: it switched itself off")
    b = bench("DM4310")
    b.motors["hip"]._set_enabled = lambda on, now_ns: None
    b.arm().run(0.1)
    assert b.modes.fault.startswith("hip on bus: it answers, but did not switch on")


def test_a_low_battery_is_detected(bench):
    b = bench("RS02", min_battery_v=40).arm()
    assert b.signals.battery_v[0] == 48
    b.motors["knee"].registers[frames.RS_VOLTAGE] = struct.pack("<f", 36)
    b.run(1.3)
    assert b.modes.fault.startswith("the battery is at 36.0 V")


def test_a_socketcan_interface_that_is_set_up_wrongly_gets_its_commands():
    controller = {"state": "ERROR-ACTIVE", "bittiming": {"bitrate": 500_000}}
    link = {"link_type": "can", "flags": ["NOARP", "UP"], "txqlen": 10, "linkinfo": {"info_data": controller}}
    require_setup(link, "can0", 500_000, 6, "here")
    with pytest.raises(
        RunError, match=r"500000 bit/s, expected 1000000 and queues 10 .*txqueuelen 24 type can bitrate"
    ):
        require_setup(link, "can0", 1_000_000, 12, "here")
    with pytest.raises(RunError, match="is down"):
        require_setup(link | {"flags": []}, "can0", 500_000, 6, "here")
    with pytest.raises(RunError, match="no CAN interface can9"):
        require_setup(None, "can9", 500_000, 6, "here")


def test_any_python_can_interface_works(tmp_path):
    robot = load_robot(robot_file(tmp_path, RIGS["RS02"], device={"interface": "virtual", "channel": "ours"}))
    signals = Signals(3)
    timer = Timer(robot.period_ns)
    with (
        can.Bus("ours", "virtual", ignore_config=True) as far_end,
        contextlib.closing(call(*find_driver("bus", robot, signals, timer, None, True))) as device,
    ):
        device.request()
        asked = [far_end.recv(10) for _ in JOINTS]
        assert [(m.arbitration_id, m.is_extended_id) for m in asked] == [(0x0400FD00 | k, True) for k in (2, 3, 1)]
        far_end.send(can.Message(is_error_frame=True))
        for motor_id in (1, 2, 3):
            far_end.send(can.Message(arbitration_id=0x020000FD | motor_id << 8, data=bytes.fromhex("8A2F7A2E8B4A012C")))
        device.collect(timer.now_ns() + 10**10)
        device.send(Drive.OFF)
    assert signals.reading["position"][0] == pytest.approx([1] * 3, abs=1e-3)
    assert signals.blocks["bus_errors"][0].tolist() == [0, 1, 0]


def test_the_parent_repeats_damping_once_the_loop_is_killed(tmp_path, monkeypatch):
    (tmp_path / "mute.py").write_text("from rtcontrol.loop.device import Device\ndef imu(wiring): return Device()")
    (tmp_path / "mute-1.dist-info").mkdir()
    (tmp_path / "mute-1.dist-info/METADATA").write_text("Name: mute\nVersion: 1")
    (tmp_path / "mute-1.dist-info/entry_points.txt").write_text("[rtcontrol.drivers]\nmute = mute:imu")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    joint = {"drive": "torque", "limits_rad": [-1, 1], "max_speed_rad_s": 5, "max_torque_nm": 5, "kp": 9, "kd": 0.5}
    with pseudo_terminal() as (far_end, port):
        bus = {"driver": "can", "interface": "slcan", "channel": port, "options": {"sleep_after_open": 0}}
        robot = {
            "rate_hz": 100,
            "timeout_s": 0.05,
            "devices": {"bus": {**bus, "model": "DM4310"}, "imu": {"driver": "mute"}},
            "imu": {"device": "imu"},
            "joints": {"knee": {**joint, "device": "bus", "id": 1}},
        }
        notes = []
        heard = b""
        with Supervisor(Settings(str(write_robot(tmp_path / "leg.toml", robot)), "hardware"), notes.append) as run:
            run.process.send_signal(signal.SIGKILL)
            while select.select([far_end], [], [], 0.05)[0] or run.alive:
                heard += os.read(far_end, 4096) if select.select([far_end], [], [], 0)[0] else b""
    # The limp command with a kd of 0.5, as an slcan adapter is told it.
    assert heard.count(b"t00187FFF7FF0001997FF\r") >= 2
    assert b"FFFFFFFFFFFFFFFC" not in heard
    assert "Damping was sent for 2 s" in notes[-1]
    check = "import sys, rtcontrol_drivers.can.port; assert not {'numba', 'onnxruntime'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
