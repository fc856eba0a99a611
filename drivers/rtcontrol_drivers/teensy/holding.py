"""Refuses to start while servos from an earlier run may still hold the robot up, because starting makes them limp."""

import contextlib
from urllib.parse import quote

from rtcontrol.errors import RunError
from rtcontrol.files import user_folder
from rtcontrol_drivers.teensy.connection import Connection
from rtcontrol_drivers.teensy.protocol import C

HOW_TO_RELEASE = "Support the robot, press and release the e-stop, and start again."


def require_nothing_held(connection: Connection) -> None:
    """Refuse a board whose firmware says that it is holding servos."""
    if held := connection.identify()["holding"]:
        raise RunError(
            f"{connection.where}: the Teensy still holds {held} servos from an earlier stop, and starting would drop "
            f"them. {HOW_TO_RELEASE}"
        )


class HoldMarker:
    """A file on the computer that exists while a board's Kondo servos may be holding.

    A Kondo cannot report whether it is holding, and the firmware loses track when the board restarts. If the
    file cannot be written, the run continues without it.
    """

    def __init__(self, board: str) -> None:
        self._path = user_folder("XDG_STATE_HOME", "~/.local/state") / "holding" / quote(board, safe="")

    def write(self) -> None:
        """Record that the servos may be holding."""
        with contextlib.suppress(OSError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._path.touch()

    def remove(self) -> None:
        """Record that the servos are limp."""
        with contextlib.suppress(OSError):
            self._path.unlink()

    def require_limp(self, connection: Connection) -> None:
        """Refuse if the marker exists and the board has restarted, unless the e-stop has cut the power since."""
        state = connection.state()[0]
        with contextlib.suppress(OSError):
            if state["phase"] == C.PHASE_UNCONFIGURED and not state["estop_opened"] and self._path.exists():
                raise RunError(
                    f"{connection.where}: an earlier run ended without releasing the servos, and the Teensy has "
                    f"restarted since, so they may still hold. {HOW_TO_RELEASE} With no e-stop, delete {self._path}."
                )
