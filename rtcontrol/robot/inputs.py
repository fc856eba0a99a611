"""`[inputs.NAME]` of a robot file: where a policy's `input` term gets its values. See docs/reference/inputs.md."""

import re
from collections.abc import Sequence
from typing import Annotated, Literal

import msgspec

from rtcontrol.errors import InputError, require_distinct, unknown
from rtcontrol.files import Positive, Section
from rtcontrol.signals import COMMAND_BLOCKS, CONTROLLER_BLOCKS, Role, Signals
from rtcontrol.state import Floats, Ints

MAX_WIDTH = 8192  # The most values that one input may have.
TAKEN_NAMES = (*COMMAND_BLOCKS, *CONTROLLER_BLOCKS, *Signals(1).blocks, "true_qpos", "foot_load_n", "foot_weight")
TOUCHING = 0.5  # A foot whose input reads more than this is on the ground. A switch reads 1, and a load is in newtons.


class Input(Section, frozen=True):
    """One named input, and what supplies it. Each list has one entry for each value of the input."""

    device: str | None = None
    pins: list[Annotated[int, msgspec.Meta(ge=0, le=9999)] | str] = []
    active: Literal["low", "high"] = "low"
    per_volt: Positive | None = None  # Set for an analog pin: value = per_volt * (volts - zero_v).
    zero_v: float = 0.0
    api: bool = False
    feet: list[str] = []
    geoms: list[str] = []
    width: Annotated[int, msgspec.Meta(ge=1)] | None = None
    timeout_s: Annotated[float, msgspec.Meta(gt=0, le=10)] | None = None

    def __post_init__(self) -> None:
        counts = {"width": self.width, "pins": len(self.pins), "feet": len(self.feet), "geoms": len(self.geoms)}
        if len(set(filter(None, counts.values()))) > 1:
            found = ", ".join(f"{key} {count}" for key, count in counts.items() if count)
            raise ValueError(f"the numbers of values differ: {found}. Give one entry for each value.")
        if self.device and self.api:
            raise ValueError("found both device and api. Keep one.")
        if bool(self.device) != bool(self.pins):
            raise ValueError("device and pins go together. Give both: the device's name, and a pin for each value.")
        if not (self.device or self.api or self.touching):
            raise ValueError(
                "nothing supplies it. Give `device` and `pins`, or api = true. For simulation only, `geoms` is enough."
            )
        if not 0 < self.size <= MAX_WIDTH:
            raise ValueError(f"found {self.size} values. Give a width from 1 to {MAX_WIDTH}.")
        require_distinct("pins", map(str, self.pins))
        require_distinct("feet", self.feet)

    @property
    def touching(self) -> list[str]:
        """The geoms or bodies whose contacts give the input its values in simulation."""
        return self.geoms or self.feet

    @property
    def size(self) -> int:
        """How many values the input has."""
        return self.width or len(self.pins or self.touching)

    def check(self, name: str, devices: list[str], feet: list[str]) -> None:
        """Check this input's name, device and feet against the rest of the robot file."""
        if name in TAKEN_NAMES or not re.fullmatch(r"[A-Za-z]\w*(?<!_errors)(?<!_stamp_ns)(?<!_padding)", name):
            raise InputError(f"inputs.{name}: that name is taken, or is not a plain word. Choose another.")
        if self.device and self.device not in devices:
            raise unknown(f"inputs.{name}", "device", self.device, devices)
        for foot in self.feet:
            if foot not in feet:
                raise unknown(f"inputs.{name}.feet (list it in `feet` at the top)", "foot", foot, feet)

    def blocks(self, name: str, signals: Signals) -> tuple[Floats, Ints]:
        """Declare the input. Returns the arrays for its supplier: `values[robots, size]` and `stamps_ns[robots]`."""
        return signals.add_stamped(name, self.size, self.timeout_s, only_while_running=self.api)


def is_supplied(name: str, signals: Signals) -> bool:
    """Return whether something supplies the named input in this run."""
    return name in signals.declared


def declare_program_inputs(inputs: dict[str, Input], source: str, names: Sequence[str], signals: Signals) -> None:
    """Declare the inputs that the operator's program has said that it will supply. `source` is the robot file."""
    offered = [name for name, input_spec in inputs.items() if input_spec.api]
    for name in names:
        if name not in offered:
            raise unknown(f"inputs (each needs api = true in its table of {source})", "input", name, offered)
        with signals.declaring("the program", Role.MEASURED):
            inputs[name].blocks(name, signals)


def require_device_inputs(inputs: dict[str, Input], source: str, signals: Signals) -> None:
    """Once the devices are open: refuse an input that its device does not supply. `source` is the robot file."""
    for name, input_spec in inputs.items():
        if input_spec.device and not is_supplied(name, signals):
            raise InputError(
                f"{source}, inputs.{name}: the device {input_spec.device} reads no pins. "
                'Name one whose driver is "gpio" or "teensy".'
            )


def how_to_supply(name: str, width: int, input_spec: Input | None) -> str:
    """Return the advice for a policy's `input` term that nothing supplies."""
    if input_spec is None:
        return (
            f"Add [inputs.{name}] to the robot file, for {width} values. Give it `device` and `pins`, or api = true. "
            "For simulation, also list as `geoms` the model's geoms whose contact it reports. For a model alone, "
            "`rtcontrol init` writes a robot file."
        )
    simulated = [] if input_spec.touching else [f"In simulation and training, it needs geoms in [inputs.{name}]."]
    real = (
        []
        if input_spec.device
        else [f"On a real or emulated robot, [inputs.{name}] needs device and pins, or api = true."]
    )
    program = [f"Start the robot from Python, with inputs={{{name!r}: FUNCTION}}."]
    return " ".join([*(program if input_spec.api else real), *simulated])
