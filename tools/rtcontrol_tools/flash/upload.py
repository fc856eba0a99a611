"""The steps of `rtcontrol flash`: build the firmware, reboot the board, upload, and confirm the new version."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import msgspec

from rtcontrol.errors import InputError, RunError, unknown
from rtcontrol.loop.timer import Timer
from rtcontrol_drivers.link import Line, SerialLink
from rtcontrol_drivers.teensy.connection import Connection
from rtcontrol_drivers.teensy.protocol import FIRMWARE, C, fingerprint
from rtcontrol_drivers.teensy.usb import MODELS, UsbBoard, find_board, list_boards
from rtcontrol_tools.flash.image import image_model

UDEV_RULES = FIRMWARE / "49-rtcontrol-teensy.rules"
LOADER = "teensy_loader_cli"
INSTALL_ADVICE = {
    "pio": "In rtcontrol's source folder, run `pip install '.[flash]'`; or give an image with --hex.",
    LOADER: "Run `sudo apt install teensy-loader-cli`.",
}
RULES_ADVICE = f"install the udev rules: `rtcontrol flash --udev-rules | sudo tee /etc/udev/rules.d/{UDEV_RULES.name}`"
REBOOT_BAUD = 134  # Setting its serial port to this rate makes a Teensy enter its bootloader.
ORDINARY_BAUD = 115_200
BUILD_S = 1800.0  # The time limit of a build. The first one downloads a toolchain.
UPLOAD_S = 60.0  # The time limit of an upload.
REAPPEAR_S = 15.0  # How long a board may take to come back on USB after a reboot.
POLL_S = 0.05
SETTLE_S = 0.5  # How long to wait for udev to grant access to the bootloader.
CLOCK = Timer(1_000_000)

Say = Callable[[str], None]


class Flashed(msgspec.Struct):
    """The result of `flash`."""

    serial: str | None  # None in a dry run with no board.
    board: str
    protocol: int
    build: str | None  # The hash of the sources that the board now runs. None in a dry run.
    steps: list[str]
    dry_run: bool


def flash(
    serial: str | None = None,
    board: str | None = None,
    image: Path | None = None,
    dry_run: bool = False,
    say: Say = lambda step: None,
) -> Flashed:
    """Build the firmware, or take `image`, and upload it. `say` is called as each step begins."""
    if sys.platform != "linux":
        raise InputError("flash needs Linux. Run it on the robot's computer.")
    found = None if dry_run and not list_boards() else find_board(serial, "flash", "--serial")
    model = _choose_model(found, board, image, dry_run)
    build = None if image else fingerprint("core", "teensy")
    result = Flashed(found.serial if found else None, model, C.PROTOCOL_VERSION, None, [], dry_run)
    needed = [LOADER] if image else [LOADER, "pio"]
    programs = {name: name if dry_run else _find_program(name) for name in needed}
    if found and not dry_run:
        _check_loader(programs[LOADER], model)
        _open_exclusively(found, ORDINARY_BAUD)  # Refuse a board that is in use before the slow build.

    def step(text: str) -> UsbBoard | None:
        """Announce a step. Return the board to act on, or None in a dry run."""
        result.steps.append(text)
        say(text)
        return None if dry_run else found

    with tempfile.TemporaryDirectory(prefix="rtcontrol-flash-") as folder:
        if image is None:
            image = Path(folder, ".pio", "build", model, "firmware.hex")
            command = [programs["pio"], "run", "--project-dir", folder, "--environment", model]
            if step(f"Build: {' '.join(command)}"):
                _build(command, Path(folder), build, image, model)
        if target := step(f"Reboot {found or 'the board'} into its bootloader, by setting {REBOOT_BAUD} baud."):
            _reboot(target)
        # The loader's -s would reboot whichever board it found first, and its -w would wait for ever, so omit both.
        command = [programs[LOADER], f"--mcu={model.upper()}", "-v", str(image.resolve())]
        if target := step(f"Upload, within {UPLOAD_S:g} s and with one retry: {' '.join(command)}"):
            _upload(command, target, say)
    if target := step(f"Confirm that it speaks protocol version {C.PROTOCOL_VERSION}."):
        result.build = f"{_confirm(target, build):08x}"
    return result


def _choose_model(found: UsbBoard | None, board: str | None, image: Path | None, dry_run: bool) -> str:
    """Return the model that the board reports or that --board names. Refuse if those two or the image disagree."""
    if board is not None and (board := board.lower()) not in MODELS.values():
        raise unknown("--board", "board", board, MODELS.values())
    if found and not found.model and not found.in_bootloader:
        raise InputError(
            f"Teensy {found} does not seem to be a 4.0 or a 4.1. If it is one, press its button and give --board."
        )
    built_for = image_model(image) if image else None
    model = (found.model if found else None) or board
    if model is None and dry_run:
        model = built_for or "teensy40"
    if model is None:
        raise InputError(f"Teensy {found} does not say which model it is. Add --board teensy40, or teensy41.")
    if board not in (None, model):
        raise InputError(f"--board: found {board}, but Teensy {found} is a {model}. Drop --board.")
    if built_for not in (None, model):
        raise InputError(f"{image}: it was built for a {built_for}, but the board is a {model}. Build it for that.")
    return model


def _find_program(program: str) -> str:
    path = shutil.which(program) or shutil.which(program, path=os.path.dirname(sys.executable))
    if path is None:
        raise InputError(f"flash needs {program}, which is not installed. {INSTALL_ADVICE[program]}")
    return path


def _check_loader(loader: str, model: str) -> None:
    """Refuse a loader that does not know this model, before the board is put into its bootloader."""
    # The loader always exits with status 1 after printing its list, so only its output counts.
    _, listing = _run_program([loader, "--list-mcus"], UPLOAD_S)
    if model.upper() not in listing.upper().split():
        raise InputError(
            f"{loader} does not know the {model.upper()}: version 2.1, as in Ubuntu 20.04, is too old. Install version "
            "2.2 or later, or build it from PJRC's source."
        )


def _open_exclusively(board: UsbBoard, baud: int) -> None:
    """Open the board's port at this rate and close it. Refuse a port in use, or another board in its bootloader."""
    if others := [other for other in list_boards() if other.in_bootloader and other.serial != board.serial]:
        raise RunError(f"Teensy {others[0]} is plugged in too, and the loader cannot tell the two apart. Unplug it.")
    if board.port:
        SerialLink(Line(board.port, baud), CLOCK, "flash").close()


def _failure_of(command: list[str], limit_s: float, environment: dict[str, str] | None = None) -> str | None:
    """Run a program with a time limit. Return None on success, and otherwise a description of the failure."""
    status, output = _run_program(command, limit_s, environment)
    if status is None:
        return f"it did not finish in {limit_s:g} s"
    return f"it ended with status {status}: {output.strip()[-1500:]}" if status else None


def _run_program(
    command: list[str], limit_s: float, environment: dict[str, str] | None = None
) -> tuple[int | None, str]:
    """Return a program's exit status and its output. The status is None if the program ran out of time."""
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=os.environ | (environment or {}),
        start_new_session=True,
    ) as process:
        try:
            output = process.communicate(timeout=limit_s)[0]
        except subprocess.TimeoutExpired:
            return None, ""
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)  # This also ends the programs that it has started.
    return process.returncode, output.decode(errors="replace")


def _build(command: list[str], folder: Path, build: int | None, image: Path, model: str) -> None:
    """Build in a copy of the sources in `folder`, because the installed ones may be read-only."""
    shutil.copyfile(FIRMWARE / "platformio.ini", folder / "platformio.ini")
    for name in ("core", "teensy"):
        shutil.copytree(FIRMWARE / name, folder / name)
    environment = {"PLATFORMIO_BUILD_FLAGS": f"-DFIRMWARE_BUILD={build}u", "PLATFORMIO_SETTING_ENABLE_TELEMETRY": "no"}
    if failure := _failure_of(command, BUILD_S, environment):
        raise RunError(
            f"The build failed, and the board is as it was. A first build needs the internet. pio: {failure}"
        )
    if not image.is_file() or image_model(image) != model:
        raise RunError(f"pio left no image for a {model}. Upgrade PlatformIO, or give an image with --hex.")


def _wait_for_board(board: UsbBoard, ready: Callable[[UsbBoard], object], problem: str) -> UsbBoard:
    """Wait until the board is listed and `ready` accepts it, and return its entry. A timeout raises RunError."""
    deadline = time.monotonic() + REAPPEAR_S
    while True:
        timed_out = time.monotonic() > deadline
        for listed in list_boards():
            if listed.serial == board.serial and ready(listed):
                return listed
        if timed_out:
            raise RunError(f"Teensy {board.serial} {problem}")
        time.sleep(POLL_S)


def _reboot(board: UsbBoard) -> None:
    _open_exclusively(find_board(board.serial, "flash", "--serial"), REBOOT_BAUD)
    _wait_for_board(
        board, lambda listed: listed.in_bootloader, "did not enter its bootloader. Press its button, and flash again."
    )


def _upload(command: list[str], board: UsbBoard, say: Say) -> None:
    for is_last_try in (False, True):
        time.sleep(SETTLE_S)
        # Only check for a second board. A board in its bootloader has no serial port, so the baud rate is unused.
        _open_exclusively(
            _wait_for_board(board, lambda listed: listed.in_bootloader, "has left its bootloader. Press its button."), 0
        )
        failure = _failure_of(command, UPLOAD_S)
        if failure is None:
            return
        if not is_last_try:
            say(f"The first try failed, as it often does while the flash is erased: {failure}")
    raise RunError(
        f"{LOADER} failed twice: {failure}. The board is in its bootloader, so flash again; if the loader cannot "
        f"open it, {RULES_ADVICE}."
    )


def _confirm(board: UsbBoard, build: int | None) -> int:
    """Wait until udev has made the board's port usable, and return the build that the board now runs."""
    board = _wait_for_board(
        board,
        lambda listed: listed.port and os.access(listed.port, os.R_OK | os.W_OK),
        f"was written, but no usable serial port has appeared. Plug it in again, and {RULES_ADVICE}.",
    )
    with contextlib.closing(SerialLink(Line(board.port or "", ORDINARY_BAUD), CLOCK, "flash")) as link:
        running = int(Connection(link, CLOCK, f"after the upload, {board}").identify()["build"])
    if build not in (None, running):
        raise RunError(f"Teensy {board} runs build {running:08x}, expected {build:08x}. Flash it again.")
    return running
