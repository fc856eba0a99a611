"""Makes sure that only one controller commands the robot. Two controllers' conflicting commands would shake it."""

from rtcontrol.errors import RunError
from rtcontrol.loop.device import SupportNeededError, Wiring
from rtcontrol.state import NEVER_NS
from rtcontrol_drivers.unitree.switcher import Switcher
from rtcontrol_drivers.unitree.topics import COMMANDS, Family, Network

DISCOVERY_NS = 500_000_000  # A program that was already sending is heard within this time of subscribing.
# A controller that is silent for this long has stopped. Unitree's own controllers run at 50 to 500 Hz.
QUIET_NS = 200_000_000
POLL_NS = 20_000_000
RELEASE_NS = 15_000_000_000  # How long the built-in controller may take to stop.
RETRY_NS = 1_000_000_000  # The request to stop the built-in controller is repeated this often.
CHECK_ATTEMPTS = 3


class OtherControllers:
    """Listens for commands that are not ours, and releases the built-in controller.

    A program counts as a controller only while it sends commands, because many idle programs also announce a writer.
    """

    def __init__(self, network: Network, family: Family, wiring: Wiring) -> None:
        self._wiring = wiring
        self._clock = wiring.clock
        self._switcher = Switcher(network, wiring.clock)
        # Returns a true value if another controller has sent a command since the last call.
        self.take_command = network.reader(COMMANDS[family]).taker(bytearray(1))
        self._listening_since_ns = wiring.clock.now_ns()
        self.heard_ns = NEVER_NS  # When another controller's command was last received.

    def clear_the_way(self, supported: bool) -> None:
        """Return once no other controller commands the robot. Raises RunError if one keeps sending.

        The built-in controller is released only if the robot is `supported`. Otherwise this raises SupportNeededError.
        """
        self._listen_until(self._listening_since_ns + DISCOVERY_NS)
        name = self._built_in_controller()
        if name and not supported:
            raise SupportNeededError(name)
        if name:
            self._release(name)
        if self._falls_quiet(RELEASE_NS if name else QUIET_NS):
            return
        advice = "End that program."
        if name is None:
            advice = (
                "It may be the built-in one, but the robot's motion switcher does not answer. Support the robot, and "
                "release it with Unitree's app or, on a humanoid, with L2+R2. If it is a program of yours, end it."
            )
        raise RunError(f"{self._wiring.where}: another controller is sending commands on rt/lowcmd. {advice}")

    def _built_in_controller(self) -> str | None:
        for _ in range(CHECK_ATTEMPTS):
            if (name := self._switcher.running_controller()) is not None:
                return name
        self._wiring.warn(
            "The robot's motion switcher does not answer, so another controller can be detected only by the commands "
            "that it sends."
        )
        return None

    def _release(self, name: str) -> None:
        deadline_ns = self._clock.now_ns() + RELEASE_NS
        while self._clock.now_ns() < deadline_ns:
            self._switcher.release()
            if self._switcher.running_controller() == "":
                return
            self._listen_until(self._clock.now_ns() + RETRY_NS)
        raise RunError(
            f"{self._wiring.where}: the built-in controller {name!r} did not stop within {RELEASE_NS / 1e9:g} s. "
            "Keep the robot supported, and release it with Unitree's app or, on a humanoid, with L2+R2."
        )

    def _falls_quiet(self, patience_ns: int) -> bool:
        """Wait until no command has come for QUIET_NS. Returns False if one still comes after `patience_ns`."""
        give_up_ns = self._clock.now_ns() + patience_ns
        self._listen_until(0)
        while self._clock.now_ns() < self.heard_ns + QUIET_NS:
            if self.heard_ns > give_up_ns:
                return False
            self._listen_until(self.heard_ns + QUIET_NS)
        return True

    def _listen_until(self, end_ns: int) -> None:
        while True:
            now_ns = self._clock.now_ns()
            if self.take_command():
                self.heard_ns = now_ns
            if now_ns >= end_ns:
                return
            self._clock.wait_until(min(end_ns, now_ns + POLL_NS))
