"""The rules for what ROS may do to the robot. Every command and request from ROS passes through `Gate`."""

import math
import secrets
import threading
import time
from collections import deque

from rtcontrol.errors import InputError
from rtcontrol.events import message
from rtcontrol.runtime.supervisor import Supervisor
from rtcontrol.safety.phases import Phase
from rtcontrol.state import Mode, Request
from rtcontrol_drivers.ros.link import Command, ModeRequest, Rejection, Status
from rtcontrol_drivers.ros.settings import BridgeSettings

# ROS may always ask for these.
STOPPING = {"stop": Request.STOP, "halt": Request.HOLD}
# These requests need `may_control` and a token (see `Tokens`). ROS cannot confirm that the robot is supported or is in
# a pose, because only a person can check that.
GUARDED = {
    "arm": Request.ARM,
    "run": Request.RUN,
    "switch": Request.SWITCH,
    "play": Request.PLAY,
    "lower": Request.PARK,
    "clear": Request.ACKNOWLEDGE,
}
# After the operator makes a request in TAKING_OVER, ROS may only halt and stop, until the operator arms or runs.
TAKING_OVER = (Request.HOLD, Request.PARK, Request.QUIT, Request.STOP, Request.ACKNOWLEDGE, Request.CONFIRM_SUPPORT)
HANDING_BACK = (Request.ARM, Request.RUN)
STEERING_OVERRIDE_S = 2.0  # After the operator last steers or switches, ROS is ignored for this long.

TOKEN_RENEWAL_S = 10.0  # A new token is published this often. The two newest tokens are valid.
MAX_REQUEST_AGE_S = 2.0  # How far the send time of a request in GUARDED may differ from this computer's clock.
REPEAT_S = 0.25  # A halt or a stop that is repeated within this time is passed on only once.
QUIET_S = 10.0  # The operator is told about each topic's rejected messages at most once in this time.
KEPT_REPLIES = 10


class Tokens:
    """Issues random single-use tokens. A stored, replayed or repeated request carries an expired token, and fails."""

    def __init__(self) -> None:
        self._valid: deque[str] = deque(maxlen=2)
        self._issued_s = -math.inf

    def newest(self) -> str:
        """Return the token to publish, which is a new one if that is due."""
        age_s = time.monotonic() - self._issued_s
        if age_s > 2 * TOKEN_RENEWAL_S:
            self._valid.clear()
        if age_s > TOKEN_RENEWAL_S or not self._valid:
            self._valid.append(f"t{secrets.token_hex(6)}")  # The letter keeps YAML from taking it for a number.
            self._issued_s = time.monotonic()
        return self._valid[-1]

    def spend(self, token: str) -> bool:
        """Return whether a token is valid. Using a valid token revokes all the tokens issued so far."""
        self.newest()
        is_valid = token in self._valid
        if is_valid:
            self.revoke()
        return is_valid

    def revoke(self) -> None:
        """Make every token so far invalid."""
        self._valid.clear()


class Gate:
    """Passes on the allowed commands and requests from ROS. Any thread may call it, and no method blocks."""

    def __init__(self, supervisor: Supervisor, settings: BridgeSettings) -> None:
        self._supervisor = supervisor
        self._settings = settings
        # Held while a command or request is checked and sent, so that the operator cannot act between those two steps.
        self._lock = threading.RLock()
        self._tokens = Tokens()
        self._taken_over = False
        self._overridden_until_s = -math.inf
        self._unanswered: dict[int, str] = {}  # The first word of each request that the loop has yet to handle, by id.
        self._last_sent = ("", -math.inf)  # The first word of the last request that was sent, and when.
        self._replies: deque[str] = deque(maxlen=KEPT_REPLIES)
        self._rejections = 0
        self._last_rejection = ""
        self._quiet_until_s: dict[str, float] = {}
        supervisor.operator_listeners.append(self._yield_to_operator)

    def steer(self, command: Command) -> None:
        """Pass on a command, if ROS may steer."""
        supervisor = self._supervisor
        with self._lock:
            if not self._settings.may_steer:
                self.reject(Rejection("cmd_vel", "steering needs --ros-steer"))
            elif not self._is_overridden():
                supervisor.steer(command.values[: supervisor.command_width], command.at_ns, by_operator=False)

    def request(self, request: ModeRequest) -> None:
        """Pass on a mode request, or refuse it."""
        verb = request.words[0]
        with self._lock:
            try:
                if verb in STOPPING:
                    self._stop_or_halt(verb)
                elif verb in GUARDED:
                    self._send_guarded(request)
                else:
                    raise InputError(f"expected one of {', '.join([*STOPPING, *GUARDED])}")
            except InputError as error:
                name = verb if verb in GUARDED else repr(verb[:40])
                reason = str(error).rstrip(".")
                self._replies.append(f"{name} refused: {reason}.")
                self.reject(Rejection("mode_request", f"{name}: {reason}"))

    def reject(self, rejection: Rejection) -> None:
        """Count a rejected message, and tell the operator at most once in QUIET_S for each topic."""
        with self._lock:
            self._rejections += 1
            self._last_rejection = f"{rejection.topic}: {rejection.reason}."
            if time.monotonic() >= self._quiet_until_s.get(rejection.topic, -math.inf):
                self._quiet_until_s[rejection.topic] = time.monotonic() + QUIET_S
                self._supervisor.announce(message(f"Rejected a ROS message on {self._last_rejection}"))

    def report(self) -> tuple[Status, list[str]]:
        """Return the present status, and the replies that have become due since the last call."""
        with self._lock:
            self._collect_answers()
            replies = list(self._replies)
            self._replies.clear()
            # The token is withheld while a request is unanswered, so a client that gets one can use it at once.
            token = self._tokens.newest() if self._settings.may_control and not self._unanswered else None
            status = Status(
                self._supervisor.fault, token, self._is_overridden(), self._rejections, self._last_rejection
            )
            return status, replies

    def _yield_to_operator(self, request: Request) -> None:
        with self._lock:
            if request in TAKING_OVER:
                self._taken_over = True
            elif request in HANDING_BACK:
                self._taken_over = False
            else:
                self._overridden_until_s = time.monotonic() + STEERING_OVERRIDE_S
            if request != Request.NONE:
                self._tokens.revoke()
                self._last_sent = ("", -math.inf)

    def _is_overridden(self) -> bool:
        return self._taken_over or time.monotonic() < self._overridden_until_s

    def _stop_or_halt(self, verb: str) -> None:
        """Pass on a stop or a halt, whatever its time stamp. All the tokens issued so far become invalid."""
        self._tokens.revoke()
        last_verb, last_sent_s = self._last_sent
        if verb == last_verb and time.monotonic() - last_sent_s < REPEAT_S:
            return
        mode = self._supervisor.mode
        is_halted = mode in (Mode.OFF, Mode.HOLDING) or self._supervisor.phase == Phase.SLOWING
        is_done = mode == Mode.FAULT or (verb == "halt" and is_halted)
        is_settled = not self._unanswered and self._supervisor.latest is not None
        if is_done and is_settled:
            self._replies.append(f"{verb} accepted.")
        else:
            self._note_sent(verb, self._supervisor.ask(STOPPING[verb], by_operator=False))

    def _send_guarded(self, request: ModeRequest) -> None:
        """Send a request that can move the robot. Raises InputError, with the reason, if it is not allowed."""
        verb, *arguments = request.words
        if not self._settings.may_control:
            raise InputError("this needs --ros-control")
        # The token is spent first, so that a request which is refused now cannot take effect when it is repeated.
        if not (arguments and self._tokens.spend(arguments.pop())):
            raise InputError("it must end with a fresh token from the topic mode_token")
        if abs(request.age_s) > MAX_REQUEST_AGE_S:
            raise InputError(
                f"its time stamp is {abs(request.age_s):.3g} s away from this computer's time. Synchronize the "
                "computers' clocks"
            )
        if self._is_overridden():
            raise InputError("the operator has taken over")
        if bool(arguments) != (verb == "switch"):
            raise InputError(f"expected {'switch NAME' if verb == 'switch' else verb} TOKEN")
        self._require_no_drop(GUARDED[verb])
        if verb == "switch":
            request_id = self._supervisor.switch(" ".join(arguments), by_operator=False)
        else:
            request_id = self._supervisor.ask(GUARDED[verb], by_operator=False)
        self._note_sent(verb, request_id)

    def _require_no_drop(self, request: Request) -> None:
        """Refuse to lower the robot or to clear a fault if that could drop a robot that nobody is supporting."""
        header = self._supervisor.header
        phase = self._supervisor.phase
        if header.hanging:
            return
        must_balance = phase == Phase.BALANCING and not self._supervisor.balances_in_own_stance
        if request == Request.PARK and (must_balance or not header.robot.has_rest_pose):
            raise InputError("this robot must be supported to be lowered, so only the operator may lower it")
        if request == Request.PARK and phase not in (Phase.HOLDING, Phase.BALANCING):
            raise InputError("halt the robot first, and wait until it stands still")
        if request == Request.ACKNOWLEDGE and phase != Phase.LIMP:
            raise InputError(
                "ROS may clear a fault only once the robot is limp. Only the operator may release servos that hold it "
                "up"
            )

    def _note_sent(self, verb: str, request_id: int) -> None:
        self._unanswered[request_id] = verb
        self._last_sent = (verb, time.monotonic())
        self._supervisor.announce(message(f"ROS asks to {verb}."))

    def _collect_answers(self) -> None:
        """Reply to each request that the loop has handled, once the record of that tick has arrived."""
        for request_id, verb in list(self._unanswered.items()):
            ack = self._supervisor.answer(request_id)
            latest = self._supervisor.latest
            if ack and latest is not None and latest["tick"]["index"] >= ack.tick:
                del self._unanswered[request_id]
                self._replies.append(f"{verb} refused: {ack.refusal}" if ack.refusal else f"{verb} accepted.")
