"""The hardware path: finding a board on USB, and starting beside servos that may be holding."""

import contextlib
import io
import os
import signal
import subprocess
import sys
import time
from operator import call
from pathlib import Path

import pytest
from drivers.teensy.variants import MS, variant
from teensy_host import Host
from usb_bench import Blank, Undelayed, Usb

from rtcontrol.errors import RunError
from rtcontrol.loop.device import find_driver
from rtcontrol.loop.timer import Timer
from rtcontrol.robot.file import load_robot
from rtcontrol.signals import Signals
from rtcontrol.state import Drive
from rtcontrol_drivers.emulate import serve
from rtcontrol_drivers.kondo import emulator as kondo
from rtcontrol_drivers.teensy import connection
from rtcontrol_drivers.teensy.emulator import Teensy
from rtcontrol_drivers.teensy.protocol import C


def khr3hv_board():
    ids = {1: range(5, 11), 2: range(5, 11), 3: range(5), 4: range(5)}
    return Teensy({uart: kondo.Chain(map(kondo.Servo, each)) for uart, each in ids.items()})


@pytest.fixture
def usb(tmp_path, monkeypatch):
    monkeypatch.setattr(connection, "TRIES", 600)  # For a busy machine.
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    with Usb(tmp_path, monkeypatch) as boards:

        def open_teensy(**teensy):
            robot = load_robot(variant(tmp_path, teensy=teensy, timeout_s=1.0))
            device = call(*find_driver("teensy", robot, Signals(22), Timer(robot.period_ns), None, True))
            return boards.enter_context(contextlib.closing(device))

        boards.open_teensy = open_teensy
        yield boards


def test_a_board_is_found_by_its_serial_number_and_again_under_another_name(usb):
    usb.plug("1-1", "1111110")
    with serve(Undelayed(khr3hv_board())) as port:
        usb.describe("1-2", "0483", "0279", "2222220", port)
        device = usb.open_teensy(serial=2222220)
        with pytest.raises(RunError, match="in use by another program"):
            usb.open_teensy(serial=2222220)
    with pytest.raises(RunError, match="is gone"):
        for _ in range(100):
            device.collect(time.monotonic_ns() + 100 * MS)
    (usb.ports / "ttyACM1").unlink()
    board = khr3hv_board()
    usb.plug("1-2", "2222220", firmware=Undelayed(board))
    device.prepare()
    assert board.pins.bauds[3] == 1_250_000


def test_an_analog_pin_that_a_teensy_40_lacks_is_refused(usb):
    board = khr3hv_board()
    board.pins.is_teensy40 = True
    board.restart()
    usb.plug(firmware=Undelayed(board))
    with pytest.raises(RunError, match=r"pin 40 is an analog input only on a Teensy 4\.1"):
        usb.open_teensy(battery={"pin": 40, "per_volt": 5.7})
    usb.open_teensy(battery={"pin": 23, "per_volt": 5.7})


def test_kondos_that_may_still_hold_after_the_board_restarts_are_not_dropped(usb):
    board = khr3hv_board()
    usb.plug(firmware=Undelayed(board))

    def run_until(drive):
        device = usb.open_teensy()
        device.prepare()
        for each in (Drive.ON, drive, drive):
            device.request()
            device.collect(time.monotonic_ns() + 60_000 * MS)
            device.send(each)
        device.request()
        device.collect(time.monotonic_ns() + 60_000 * MS)
        device.close()
        board.restart()

    run_until(Drive.OFF)
    run_until(Drive.STOP)
    with pytest.raises(RunError, match=r"may still hold. .* the e-stop"):
        usb.open_teensy()
    assert all(servo.goal for chain in board.buses.values() for servo in chain.servos.values())
    for is_open in (True, False):
        board.pins.estop_open = is_open
        board.run(board.pins.now_ns + 5 * MS)
    usb.open_teensy()


def test_a_missing_or_unflashed_board_names_the_fix(usb, monkeypatch):
    with pytest.raises(RunError, match="no Teensy is plugged in"):
        usb.open_teensy()
    usb.describe("1-1", "0478", "0105", "0012D687")
    with pytest.raises(RunError, match=r"12345670 \(in its bootloader\) .* `rtcontrol flash`"):
        usb.open_teensy()
    usb.plug(firmware=Blank())
    monkeypatch.setattr(connection, "TRIES", 2)
    with pytest.raises(RunError, match=r"does not answer .* `rtcontrol flash`"):
        usb.open_teensy()


def test_the_operator_is_asked_to_support_the_robot_before_the_board_is_opened(cli, usb, monkeypatch):
    monkeypatch.setattr("rtcontrol_tools.teleop.keyboard.is_our_terminal", lambda descriptor: True)
    monkeypatch.setattr("termios.tcflush", lambda *arguments: None)
    monkeypatch.setattr(sys, "stdin", io.StringIO())  # The operator presses Ctrl-D.
    result = cli("run", "khr3hv", "--hardware")
    assert (result.status, "Support the robot" in result.err, "Not started" in result.err) == (2, True, True)


OPERATOR = """
import sys, time
from rtcontrol.runtime.supervisor import Supervisor
from rtcontrol.settings import Settings
from rtcontrol.state import Mode, Request

supervisor = Supervisor(Settings(sys.argv[1], "hardware", policy="none"), lambda note: print(note, file=sys.stderr))
print(supervisor.process.pid, flush=True)
while supervisor.alive:
    supervisor.ask(Request.ACKNOWLEDGE if supervisor.mode == Mode.FAULT else Request.ARM)
    time.sleep(1)
"""


def test_with_both_processes_killed_the_servos_are_held_and_a_new_run_does_not_drop_them(usb, tmp_path):
    """The real processes, on --hardware and with no compiler. The timeout is long, for a busy machine."""
    board = khr3hv_board()
    goals = set()
    board.pins.analogs[23] = 2500
    board.on_request = lambda now_ns, uart, request: request[0] == 0x88 and goals.add(request)
    (tmp_path / "i2c").touch()

    def add_imu(robot):
        robot["devices"]["imu"] |= {"bus": str(tmp_path / "i2c"), "rate_hz": 100}

    with serve(Undelayed(board)) as port:
        path = variant(tmp_path, change=add_imu, teensy={"port": port}, timeout_s=1.0, rate_hz=25, calibration="none")
        more = {"PYTHONPATH": str(Path(__file__).parents[1] / "imu" / "i2c_kernel"), "CC": "none"}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "env": os.environ | more}
        with subprocess.Popen([sys.executable, "-c", OPERATOR, path], **pipes) as parent:
            try:
                loop_pid = int(parent.stdout.readline() or 0)
                give_up = time.monotonic() + 120
                while loop_pid and len(goals) < 10 and time.monotonic() < give_up:
                    time.sleep(0.02)
            finally:
                parent.kill()
            if loop_pid:
                os.kill(loop_pid, signal.SIGKILL)
            said = parent.stderr.read()  # Until both have ended.
    assert len(goals) >= 10, said  # The knee was on its way.
    board.feed(b"\0", board.pins.now_ns + 1000 * MS)
    assert Host(lambda data, answered: board.feed(data, 0)).state()["phase"] == C.PHASE_HOLDING
    usb.plug(firmware=Undelayed(board))
    with pytest.raises(RunError, match="still holds 22 servos"):
        usb.open_teensy()
    assert all(servo.goal for chain in board.buses.values() for servo in chain.servos.values())
