"""The settings of a run, and its outcome."""

import math
import sys
from typing import Any, Literal, get_args

import msgspec

from rtcontrol.conditions import CONDITION_OPTIONS, Conditions, Randomization
from rtcontrol.errors import InputError, unknown

FAST_SECONDS = 10.0  # The length of a `--fast` run that has no `--seconds`.
# The largest values that --seconds, --push, --slope and --stairs accept.
MAX_SECONDS = 1e7
MAX_PUSH_M_S = 100
MAX_SLOPE_DEG = 80
MAX_STEP_M = 0.5
SCAN_TIMEOUT_S = 0.3  # A height scan counts as lost at this age, which allows one late scan at 10 Hz.
MAX_SCAN_TIMEOUT_S = 2.0
# During a motion clip, a halt waits for an exit: a frame at which a walking controller can take over.
# If that wait could be longer than this, the operator must accept it with --allow-wait.
ALLOWED_WAIT_S = 2.0
Backend = Literal["sim", "emulate", "hardware"]


class Settings(msgspec.Struct, frozen=True):
    """The options of `rtcontrol run`."""

    robot: str  # A bundled robot's name, a robot file, or an MJCF file.
    backend: Backend = "sim"
    policy: str | None = None  # A shipped policy's name, a file, or "none". By default, the robot file's policy.
    gait: str | None = None
    also: tuple[str, ...] = ()  # Further gaits or policies to load, for switching to.
    switches: tuple[tuple[float, str], ...] = ()  # Each is a time in s, and the gait or policy to switch to.
    command: tuple[float, ...] | None = None  # A command that stays in force for the whole run.
    seconds: float | None = None  # The time to spend running. See `planned_s` for the default.
    operator: bool = False  # Start limp, and wait for an operator's requests. A run on hardware always does.
    read_only: bool = False  # Run everything, and keep the actuators limp.
    log: str | None = None
    inputs: tuple[str, ...] = ()  # The named inputs that the operator's program supplies.
    scan_timeout_s: float = SCAN_TIMEOUT_S
    tune: bool = False  # Allow tuning on hardware. Any other run in real time can always be tuned.
    manual: bool = False  # Run no controller: the operator gives the joints' targets. See `rtcontrol.loop.manual`.
    allow_wait_s: float = ALLOWED_WAIT_S  # The longest wait for a clip's exit that the operator accepts.

    fast: bool = False  # Simulate as fast as possible, instead of in real time.
    seed: int = 0
    randomize: bool | Randomization = False  # True selects the default Randomization.
    slope_deg: float = 0.0  # The slope of a ramp ahead of the robot. A negative slope goes down.
    stairs_m: float = 0.0  # The step height of stairs ahead of the robot. With a negative height they go down.
    hang: bool = False  # Hold the robot in the air throughout.
    pushes: tuple[tuple[float, float, float], ...] = ()  # Each is a time in s, and the vx and vy to add in m/s.
    truth: str | None = None  # A robot file that says how the emulated robot is really wired.
    conditions: Conditions = Conditions()  # Changes to the simulated robot, such as a command delay.

    def __post_init__(self) -> None:
        if self.backend not in get_args(Backend):
            raise unknown("Settings", "backend", self.backend, get_args(Backend))
        numbers = {"--command": self.command or (), "--push": sum(self.pushes, ())}
        numbers["--switch"] = tuple(at_s for at_s, _ in self.switches)
        for option, values in numbers.items():
            if not all(map(math.isfinite, values)):
                raise InputError(f"{option}: found {' '.join(map(str, values))}. Expected finite numbers.")
        if self.seconds is not None and not 0 < self.seconds <= MAX_SECONDS:
            raise InputError(f"--seconds: found {self.seconds}. Expected a time above 0, up to {MAX_SECONDS:.0f}.")
        if not abs(self.slope_deg) <= MAX_SLOPE_DEG:
            raise InputError(f"--slope: found {self.slope_deg:g}. Expected degrees, up to {MAX_SLOPE_DEG} either way.")
        if not abs(self.stairs_m) <= MAX_STEP_M:
            raise InputError(f"--stairs: found {self.stairs_m:g}. Expected a step's height, up to {MAX_STEP_M:g} m.")
        if self.stairs_m and self.slope_deg:
            raise InputError("--stairs and --slope would lie in the same place. Drop one.")
        if not 0 < self.scan_timeout_s <= MAX_SCAN_TIMEOUT_S:
            raise InputError(f"scan_timeout_s: found {self.scan_timeout_s}. Expected 0 to {MAX_SCAN_TIMEOUT_S:g} s.")
        for option, events in (("--push", self.pushes), ("--switch", self.switches)):
            for at_s, *_ in events:
                if at_s < 0:
                    raise InputError(f"{option}: found the time {at_s:g}. Expected seconds of running, from 0.")
                if at_s >= (self.planned_s or math.inf):
                    raise InputError(f"{option}: {at_s:g} s is past the end, {self.planned_s:g} s. Raise --seconds.")
        if (push_m_s := max((math.hypot(*push[1:]) for push in self.pushes), default=0)) > MAX_PUSH_M_S:
            raise InputError(
                f"--push: found {push_m_s:g} m/s. Expected a change of velocity, up to {MAX_PUSH_M_S} m/s."
            )
        self.conditions.require_sensible()
        if self.command == ():
            raise InputError("--command: found no number after it. Expected VX VY YAW, such as 0.3 0 0.")
        if not 0 <= self.allow_wait_s <= MAX_SECONDS:
            raise InputError(f"--allow-wait: found {self.allow_wait_s}. Expected seconds, from 0.")
        if self.seed < 0:
            raise InputError(f"--seed: found {self.seed}. Expected 0 or more.")
        if self.backend != "sim" and sys.platform != "linux":
            raise InputError(f"--{self.backend} needs Linux. Here, use --sim.")
        if self.truth and self.backend != "emulate":
            raise InputError("--truth describes an emulated robot. Drop it, or add --emulate.")
        if self.fast and self.tune:
            raise InputError("--fast leaves no time for tuning. Drop --fast or --tune.")
        if self.fast and self.operator:
            raise InputError("--fast leaves no time for an operator. Drop --fast, or drop --operator and --gamepad.")
        if self.backend == "hardware":
            simulated: dict[str, object] = {"--fast": self.fast, "--randomize": self.randomize, "--push": self.pushes}
            simulated |= {"--slope": self.slope_deg, "--stairs": self.stairs_m, "--hang": self.hang}
            for key, (option, *_) in CONDITION_OPTIONS.items():
                simulated[option] = getattr(self.conditions, key) is not None
            if used := [option for option, value in simulated.items() if value]:
                raise InputError(
                    f"{', '.join(used)}: only for a simulated robot. Drop that option, or drop --hardware."
                )
            if self.command is not None and self.seconds is None:
                raise InputError(
                    "--command holds for the whole run, so on hardware it needs --seconds. Add --seconds to limit the "
                    "run."
                )

    @property
    def planned_s(self) -> float | None:
        """How long the robot is to run, or None if it runs until it is stopped."""
        return self.seconds or (FAST_SECONDS if self.fast else None)

    @property
    def attended(self) -> bool:
        """Whether a person or a program arms and steers the robot."""
        return self.operator or self.backend == "hardware"

    @property
    def starts_running(self) -> bool:
        """Whether the run begins and ends in `running`, with no arming and no parking."""
        return self.backend == "sim" and not self.attended

    @property
    def may_tune(self) -> bool:
        """Whether the operator may tune the controller while it runs."""
        return self.tune or not (self.fast or self.manual or self.backend == "hardware")

    @property
    def hanging(self) -> bool:
        """Whether the robot is held up for the whole run."""
        return self.hang or self.read_only


class Outcome(msgspec.Struct):
    """The result of a run. Its counts and measures cover only the time spent in the mode `running`."""

    fault: str | None = None
    ticks: int = 0
    missed_ticks: int = 0
    seconds: float = 0.0
    log: str | None = None
    lost_records: int = 0
    clip_error_rad: float | None = None  # The mean absolute joint error over all frames of clips that were played.
    measures: dict[str, Any] = {}  # From the simulator's true state: see `sim.measures`.

    def as_dict(self) -> dict[str, Any]:
        """Return the fields and the measures in one flat dictionary, as `run --json` prints them."""
        fields = msgspec.structs.asdict(self)
        if self.clip_error_rad is None:
            del fields["clip_error_rad"]
        return {**{key: value for key, value in fields.items() if key != "measures"}, **self.measures}
