"""What is particular to EtherCAT, through pysoem and the kernel. The fault suite has the rest."""

import contextlib
import os
import socket
import subprocess
import sys

import pytest
from drivers.bench import JOINTS, STRIKE_S, Bench, every_rig, robot_file
from drivers.ethercat.conftest import RIG

from rtcontrol.errors import InputError, RunError
from rtcontrol.runtime.session import Session
from rtcontrol.settings import Settings
from rtcontrol.state import Drive, Mode, Request
from rtcontrol_drivers.ethercat import wire
from rtcontrol_drivers.ethercat.emulator import bridge

STANDING = [joint["stand_rad"] for joint in JOINTS.values()]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"device": {"counts_per_turn": None}}, "Give counts_per_turn"),
        ({"device": {"counts_per_turn": 1e10}}, "32 bits"),
        ({"device": {"interface": "a" * 16}}, "interface"),
        ({"device": {"outputs": ["controlword", "target_torq"]}}, "Did you mean 'target_torque'"),
        ({"device": {"outputs": ["controlword", "target_position"]}}, "target_torque is listed 0 times"),
        ({"device": {"inputs": [0x6041]}}, "found 0x6041"),
        ({"device": {"sdo": [{"index": 0x6073, "type": "u8", "value": 256}]}}, "u8 cannot hold"),
        ({"joints": {"hip": {"drive": "pd"}}}, "takes no gains"),
        ({"rate_hz": 300}, "round period"),
    ],
)
def test_a_robot_file_that_cannot_work_is_refused_at_load(bench, changes, words):
    with pytest.raises(InputError, match=words):
        bench(**changes)


def test_two_chains_cannot_both_steer_the_loop(bench):
    devices = {"bus": RIG.device, "other": RIG.device | {"interface": "eth1"}, "imu": {"driver": "bmi088"}}
    with pytest.raises(InputError, match="bus and other each have a clock"):
        bench(devices=devices, joints={"hip": {"device": "other", "id": 1}})
    devices["other"]["distributed_clocks"] = False
    b = bench(devices=devices, joints={"hip": {"device": "other", "id": 1}}).arm()
    b.run(0.1)
    assert b.kick(b.run) == ["hold"] * 3


def test_a_missing_interface_is_refused():
    """In a namespace of its own, since SOEM listens on every interface while it opens one."""
    script = "from rtcontrol_drivers.ethercat.port import Port; Port('nowhere0', None, 'here')"
    result = subprocess.run(["unshare", "-Urn", sys.executable, "-c", script], capture_output=True, text=True)
    assert "RunError: here: there is no network interface nowhere0. Correct `interface` to one of: lo" in result.stderr


def test_another_model_is_refused(bench, factory):
    factory(product_code=0x77)
    with pytest.raises(RunError, match=r"hip \(id 3 on bus\) has vendor_id = 0x9A and product_code = 0x77"):
        bench(device={"vendor_id": 0x9A, "product_code": 0x30924})


def test_a_torque_offset_that_another_program_left_does_not_act(bench, factory):
    factory(torque_offset=500)
    b = bench().arm()
    b.run(0.1)
    b.ask(Request.STOP, 0.15)
    assert b.modes.drive == Drive.STOP
    assert b.world.qvel[0, 1] == pytest.approx(0, abs=0.05)


@pytest.mark.parametrize("features", [0x00, 0x04], ids=["none", "32 bits"])
def test_a_clock_that_cannot_be_followed_is_refused(bench, factory, features):
    factory(features=features)
    with pytest.raises(RunError, match=r"hip .* no 64-bit distributed clock. Set distributed_clocks = false"):
        bench()


def test_drives_that_cannot_hold_alone_leave_time_to_catch_the_robot(tmp_path, monkeypatch):
    monkeypatch.setattr(Settings, "attended", True)  # As on hardware.
    rig = next(rig for rig in every_rig() if rig.name == "ethercat-position")
    path = robot_file(tmp_path, rig, rate_hz=50)
    notes = []
    held_s = []
    with Session(Settings(str(path), "emulate", fast=True), say=notes.append) as session:
        loop = session.loop
        far_end = session.simulation.world.signals.output[0]

        def operate():
            if far_end["kp"].all():
                held_s.append(session.clock.now_ns() / 1e9)
                if len(held_s) == 5:
                    loop.ask(Request.QUIT)
                    loop.ask(Request.STOP)
            elif not held_s and loop.modes.mode == Mode.OFF and session.clock.now_ns() > 1e9:
                loop.ask(Request.ARM)

        session.run(operate)
    assert 10 < held_s[-1] - held_s[4] < 11
    assert notes[-1].endswith("Support the robot within 10 s.")


def test_a_drive_that_refuses_its_map_is_named_with_its_words(bench, factory):
    factory(fixed_pdos=True, pdos=[(0x1600, [0x60710010, 0x60400010]), (0x1A00, [0x60410010])])
    with pytest.raises(RunError, match=r"hip .* refuses 0x0 for 0x1600:0: .*read only"):
        bench()
    with pytest.raises(RunError, match=r"hip .* set outputs = \[0x60710010, 0x60400010\]"):
        bench(device={"fixed_pdos": True})


def test_each_drive_has_its_own_map_units_and_mode_and_other_devices_may_lie_between(bench):
    hip = {
        "outputs": ["mode", 0x00000008, "target_torque", 0x60FF0020, "torque_limit", "controlword"],
        "inputs": ["velocity", "voltage", 0x20010120, "statusword", "position", 0x22A20010],
        "fixed_pdos": True,
        "input_pdo": 0x1A03,
        "velocity_unit": "0.01 rpm",
        "sdo": [{"index": 0x2005, "subindex": 2, "type": "f32", "value": 1.5}],
    }
    ankle = {"drive": "position", "settings": {"counts_per_turn": 4096}}
    b = bench(joints={"hip": {"id": 5, "settings": hip}, "ankle": ankle})
    b.angles[:] = 0
    b.arm().run(1.0)
    assert b.signals.joint["velocity"][0] == pytest.approx(b.world.qvel[0], abs=0.02)
    b.run(1.2)
    assert b.angles == pytest.approx(STANDING, abs=0.01)
    assert b.signals.battery_v[0] == 48


def test_the_loop_holds_op_on_a_clock_that_is_100_ppm_off(bench):
    """In 11 s that clock slips by over half of a 2 ms cycle."""
    b = bench().arm()
    b.device._port.blocking = None  # Every mailbox call needs this.
    b.run(11)
    assert (b.modes.fault, b.modes.mode) == (None, Mode.HOLDING)
    b._deadline_ns += b.robot.period_ns // 2
    b.device.sets_pace = False
    b.run(0.1)
    assert "fell from OP to SAFE-OP: Synchronization error (AL status code 0x001A)" in b.modes.fault


def test_a_drive_that_will_not_reach_op_is_named_with_its_code(bench):
    b = bench(rate_hz=100, timeout_s=0.05)
    b.device._port.send_image = lambda: None  # These drives want process data before OP.
    b.ask(Request.ARM)
    assert "ankle (id 1 on bus) does not reach OP" in b.refusal
    assert "No valid outputs" in b.refusal


def test_a_falling_working_counter_names_the_first_drive_behind_the_break(bench):
    b = bench(joints={"knee": {"id": 3}, "hip": {"id": 2}}, faults={"silent": ["hip"]}).strike()
    b.run(b.timeout_s + 4 * b.period_s)
    assert b.modes.fault.startswith("hip on bus: it gave no fresh reading")
    assert b.signals.reading["stamp_ns"][0, :2].max() < STRIKE_S * 1e9
    assert b.kick(b.run) == ["go limp", "go limp", "damp"]


def test_a_drive_that_lost_its_settings_is_set_up_again(bench):
    b = bench().arm()
    b.run(0.1)
    b.device._port.ask([wire.Datagram(wire.FPWR, wire.FIRST_STATION + 1, wire.AL_CONTROL, b"\1\0")])
    b.run(0.01)
    assert b.modes.fault.startswith("knee on bus: it fell from OP to INIT")
    b.ask(Request.ACKNOWLEDGE)
    b.angles[:] = 0
    b.arm().run(2.2)
    assert b.angles == pytest.approx(STANDING, abs=0.01)


def test_a_slow_device_beside_the_chain_does_not_keep_it_from_arming(bench):
    b = bench()
    b.loop.devices[1].prepare = lambda: b.stall(5 * b.timeout_s)
    b.arm().run(0.3)
    assert b.modes.fault is None


def test_emulation_leaves_the_caller_as_it_was(tmp_path):
    def surroundings():
        spaces = [os.readlink(f"/proc/thread-self/ns/{kind}") for kind in ("net", "user")]
        return spaces, socket.if_nameindex(), bridge.pysoem.settings.timeouts.ret

    before = surroundings()
    with contextlib.closing(Bench(robot_file(tmp_path, RIG))) as b:
        assert surroundings() == before
        descriptor = b.device._port.fileno()
    assert not os.path.exists(f"/proc/self/fd/{descriptor}")


def test_emulation_needs_no_privilege_even_beside_other_threads(tmp_path):
    script = (
        "import socket, sys, threading; from rtcontrol_tools.cli import main\n"
        "threading.Thread(target=threading.Event().wait, daemon=True).start()\n"
        "try: socket.socket(socket.AF_PACKET, socket.SOCK_RAW)\n"
        "except PermissionError: sys.exit(main())\n"
        "sys.exit('still privileged')"
    )
    # Root keeps only the right to be root in a user namespace, which other users need not have.
    drop = ["setpriv", "--inh-caps=-all", "--bounding-set=-all,+setfcap"] * (os.geteuid() == 0)
    arguments = ["run", robot_file(tmp_path, RIG), "--emulate", "--fast", "--seconds", "0.1"]
    result = subprocess.run([*drop, sys.executable, "-c", script, *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "Running" in result.stderr
