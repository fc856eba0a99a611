"""A serial port for the control loop. It is opened exclusively, never blocks on a write, and sleeps while it waits."""

import contextlib
import errno
import fcntl
import os
import select
import termios
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import serial

from rtcontrol.errors import RunError
from rtcontrol.loop.device import Clock
from rtcontrol_drivers.locks import busy

READ_BYTES = 4096  # The most that one read returns. This is the size of the kernel's buffer for a serial port.
TTYS = Path("/sys/class/tty")
UDEV_RULE = 'ACTION=="add", SUBSYSTEM=="usb-serial", DRIVER=="ftdi_sio", ATTR{latency_timer}="1"'


@dataclass(frozen=True)
class Line:
    """A serial port's path and settings. There are always eight data bits and one stop bit."""

    port: str
    baud: int  # For a native USB device, give the USB bit rate. Emulation computes transfer times from this.
    parity: str = "N"  # "N" for none, or "E" for even.

    @property
    def byte_ns(self) -> float:
        """The time that one byte takes on the wire, including its start, parity and stop bits."""
        bits = 10 if self.parity == "N" else 11
        return bits * 1e9 / self.baud


class Link(Protocol):
    """A real or emulated serial connection. `write` and `read` raise RunError while the port is unplugged."""

    def write(self, data: bytes | bytearray | memoryview) -> bool:
        """Send a packet in one piece, and return whether the port accepted it. Never blocks."""

    def read(self, deadline_ns: int) -> bytes:
        """Return the bytes that have arrived. If there are none, wait for some, and return b"" at the deadline."""

    def reset(self) -> None:
        """Discard any unread bytes, and open the port again if it was unplugged."""

    def close(self) -> None:
        """Release the port."""


def unplugged(where: str, port: str) -> RunError:
    """Return the error for a port that has disappeared. `where` names the device in the robot file."""
    return RunError(f"{where}: {port} is gone. Check its cable.")


class SerialLink:
    """A `Link` to a real serial port.

    pyserial opens and configures the port. Reads and writes go straight to the file descriptor, because each of
    pyserial's own reads and writes costs several system calls.
    """

    # Waits up to the given number of milliseconds. The result is true if there is input.
    _poll: Callable[[int], object]

    def __init__(self, line: Line, clock: Clock, where: str) -> None:
        self._line = line
        self._now_ns = clock.now_ns
        self._where = where
        self._open()

    def write(self, data: bytes | bytearray | memoryview) -> bool:
        """Send a packet in one piece, and return whether the port accepted it. Never blocks."""
        try:
            if os.write(self._descriptor, data) == len(data):
                return True
        except BlockingIOError:
            pass
        except OSError:
            raise self._close_unplugged() from None
        self._port.reset_output_buffer()  # Commands that are stuck in the buffer must not reach the device late.
        return False

    def read(self, deadline_ns: int) -> bytes:
        """Return the bytes that have arrived. If there are none, wait for some, and return b"" at the deadline."""
        wait_ms = (deadline_ns - self._now_ns()) // 1_000_000
        try:
            # poll is cheaper than select, but waits only whole milliseconds. select waits for the remainder.
            if not (wait_ms > 0 and self._poll(wait_ms)):
                wait_s = max(deadline_ns - self._now_ns(), 0) / 1e9
                if not select.select([self._descriptor], (), (), wait_s)[0]:
                    return b""
            if data := os.read(self._descriptor, READ_BYTES):
                return data
        except BlockingIOError:
            return b""
        except (OSError, ValueError):
            pass
        raise self._close_unplugged()

    def reset(self) -> None:
        """Discard any unread bytes, and open the port again if it was unplugged."""
        try:
            if self._poll(0):  # A driver may call `reset` at every tick, and polling is cheaper than flushing.
                self._port.reset_input_buffer()
        except (OSError, termios.error):
            self.close()
            self._open()

    def close(self) -> None:
        """Release the port."""
        with contextlib.suppress(OSError):
            fcntl.ioctl(self._port, termios.TIOCNXCL)
        self._port.close()
        # From now on, every read and write must fail at once instead of waiting.
        self._descriptor = -1
        self._poll = lambda wait_ms: True

    def _close_unplugged(self) -> RunError:
        self.close()  # If the port stayed open, the adapter would get another name when it is plugged in again.
        return unplugged(self._where, self._line.port)

    def _open(self) -> None:
        line = self._line
        try:
            self._port = serial.Serial(line.port, line.baud, parity=line.parity, timeout=0, exclusive=True)
        except (OSError, ValueError, termios.error) as error:
            raise self._explain_open_error(error) from None
        self._descriptor = self._port.fileno()
        poller = select.poll()
        poller.register(self._descriptor, select.POLLIN)
        self._poll = poller.poll
        fcntl.ioctl(self._descriptor, termios.TIOCEXCL)  # pyserial's own lock is only advisory.
        self._require_low_latency()

    def _require_low_latency(self) -> None:
        """Set an FTDI adapter's latency timer to 1 ms. By default, the adapter delays each short reply by 16 ms."""
        timer = TTYS / Path(self._line.port).resolve().name / "device" / "latency_timer"
        if not timer.exists():
            return
        with contextlib.suppress(ValueError):  # This sets the timer to 1 ms, and needs no root.
            self._port.set_low_latency_mode(True)
        if (latency_ms := int(timer.read_text())) > 1:
            self.close()
            raise RunError(
                f"{self._where}: the latency timer of {self._line.port} is {latency_ms} ms, expected 1. Run "
                f"`echo 1 | sudo tee {timer}`, or make it permanent with the udev rule {UDEV_RULE}"
            )

    def _explain_open_error(self, error: Exception) -> RunError:
        where = self._where
        port = self._line.port
        match getattr(error, "errno", None):
            case errno.EAGAIN | errno.EBUSY:
                return busy(where, port)
            case errno.EACCES:
                return RunError(
                    f"{where}: no permission to open {port}. Run `sudo usermod -aG dialout $USER` and log in again."
                )
            case errno.ENOENT:
                found = ", ".join(map(str, sorted(Path("/dev/serial/by-id").glob("*")))) or "none"
                return RunError(
                    f"{where}: there is no {port}. Plug it in, or correct `port`. USB serial ports here: {found}."
                )
        return RunError(
            f"{where}: {port} does not open as a serial port at {self._line.baud} baud ({error}). Check `port` and "
            "`baud`."
        )
