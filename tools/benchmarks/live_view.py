"""The loop's median time from deadline to command sent, in microseconds: with a live view, against without.

One paced run of the simulated mx64quad spends a second in each state: with no view, with the terminal's view on a
pseudo-terminal, with that terminal blocked, with the page open, and with a page that has stopped reading. The page is
a client that asks for 30 frames a second, as a browser on another computer would. The peer is the same run with no
view, which no other way of watching the robot can beat. A ratio of 1 means no change.
"""

import contextlib
import functools
import os
import pty
import select
import shutil
import tempfile
import termios
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import harness
import numpy as np
from websockets.sync.client import connect
from websockets.typing import Origin

from rtcontrol.robot.file import BUNDLED
from rtcontrol.runtime.supervisor import Supervisor
from rtcontrol.settings import Settings
from rtcontrol.state import Mode
from rtcontrol_tools.teleop.screen import FRAME_S, Screen
from rtcontrol_tools.view.live import LiveRun

ROUNDS = harness.usual_or_brief(5, 1)
TURN_S = harness.usual_or_brief(1.0, 0.1)
PATIENCE_S = 60  # How long a busy machine may take to start the robot, or to draw a frame.
TURNS = ("none", "shown", "blocked", "page", "page_blocked")
PAGE_FRAME_S = 1 / 30
UNREAD_FRAMES = 600  # This many frames with full plots overfill the socket buffers, so the server's send blocks.


@contextlib.contextmanager
def patient_robot() -> Iterator[str]:
    """Yield the path of a copy of mx64quad's robot file, with a timeout that outlasts a busy machine's stalls."""
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(BUNDLED / "mx64quad.xml", folder)
        path = Path(folder, "mx64quad.toml")
        path.write_text("timeout_s = 1.0\n" + (BUNDLED / path.name).read_text())
        yield str(path)


@contextlib.contextmanager
def errors_to_terminal() -> Iterator[int]:
    """Send standard error to a pseudo-terminal, and yield the end that a terminal emulator would read."""
    reader_end, terminal = pty.openpty()
    before = os.dup(2)
    os.dup2(terminal, 2)
    os.environ["TERM"] = "xterm"
    try:
        yield reader_end
    finally:
        termios.tcflow(terminal, termios.TCOON)
        os.dup2(before, 2)


def read_for(reader_end: int, seconds: float) -> int:
    """Read the terminal for this long, and return how many bytes were drawn."""
    end = time.monotonic() + seconds
    count = 0
    while (left := end - time.monotonic()) > 0:
        if select.select([reader_end], [], [], left)[0]:
            count += len(os.read(reader_end, 1 << 16))
    return count


@contextlib.contextmanager
def open_page(address: str, blocked: bool) -> Iterator[None]:
    """Keep a page connected during a `with` block. A `blocked` page asks for frames, and never reads them."""
    closing = threading.Event()

    def ask_for_frames() -> None:
        while not closing.wait(PAGE_FRAME_S):
            page.send('{"type": "look"}')
            page.recv()

    socket_address = f"{address.replace('http', 'ws')}/socket"
    with connect(socket_address, origin=Origin(address), proxy=None, max_queue=1, close_timeout=0) as page:
        page.recv()
        if blocked:
            for count in range(UNREAD_FRAMES):
                page.send(f'{{"type": "look", "joint": {count % 2}}}')
            yield
            return
        asking = threading.Thread(target=ask_for_frames)
        asking.start()
        yield
        closing.set()
        asking.join()


@functools.cache
def measure() -> dict[str, list[float]]:
    """Return the median and the 99th percentile of the latency, in microseconds, for each view state in TURNS."""
    times_ns: dict[str, list[int]] = {turn: [] for turn in TURNS}
    os.environ["SSH_CONNECTION"] = ""  # No browser is opened in an SSH session.
    with (
        patient_robot() as robot_file,
        Supervisor(Settings(robot_file, log=os.devnull)) as supervisor,
        LiveRun().show(supervisor, lambda text: None) as address,
        errors_to_terminal() as reader_end,
        Screen() as screen,
    ):
        for turn in TURNS * ROUNDS:
            screen.follow(supervisor if turn in ("shown", "blocked") else None)
            termios.tcflow(2, termios.TCOOFF if turn == "blocked" else termios.TCOON)
            with open_page(address, turn == "page_blocked") if "page" in turn else contextlib.nullcontext():
                read_for(reader_end, FRAME_S)
                for _ in range(round(PATIENCE_S / TURN_S)):
                    drawn = read_for(reader_end, TURN_S)
                    if supervisor.mode == Mode.RUNNING and (drawn or turn != "shown"):
                        break
                else:
                    raise RuntimeError(f"The robot stopped, or nothing was drawn: {supervisor.fault}")
                ticks = supervisor.last_second()["tick"]
            times_ns[turn] += (ticks["now_ns"] + ticks["compute_ns"] - ticks["deadline_ns"]).tolist()
        termios.tcflow(2, termios.TCOON)
    return {turn: list(np.percentile(times, [50, 99]) / 1e3) for turn, times in times_ns.items()}


def against_none(turn: str) -> harness.Result:
    """Compare the latency in one view state of TURNS with the latency when no view is shown."""
    ours, ours_p99 = measure()[turn]
    peer, peer_p99 = measure()["none"]
    return harness.compare(ours, peer, ours_p99=ours_p99, peer_p99=peer_p99)


if __name__ == "__main__":
    harness.main(__doc__, {turn: functools.partial(against_none, turn) for turn in TURNS[1:]})
