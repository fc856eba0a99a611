"""The header of a log: everything that a replay needs, apart from the recorded ticks."""

import math
import platform
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from rtcontrol.errors import unknown
from rtcontrol.policy.contract import Contract
from rtcontrol.robot.schema import Robot
from rtcontrol.settings import Settings
from rtcontrol.signals import Role, Signal

# Format 2 added the signals' declarations, the tick's phase, events, samples, and the thinning of idle stretches.
FORMAT = 2
TICK_TOPIC = "/tick"
NOTE_TOPIC = "/notes"
SAMPLE_TOPIC = "/samples"
RUN_ATTACHMENT = "run.json"
CDR_PREFIX = b"\x00\x01\x00\x00"  # Every message begins with this. It says that the encoding is little-endian CDR.


def policy_attachment(index: int) -> str:
    """Return the name under which the log stores the policy file of the controller with this index."""
    return f"policy_{index + 1}.onnx" if index else "policy.onnx"


class Loaded(msgspec.Struct, frozen=True):
    """One of a run's controllers."""

    name: str
    contract: Contract
    policy: bytes | None = None  # The whole policy file.


class Header(msgspec.Struct, frozen=True):
    """The description of a run. `name`, `contract` and `policy` are those of the controller that it starts with."""

    format: int
    release: str
    settings: Settings
    robot: Robot  # As it was loaded, with every default filled in.
    contract: Contract
    fields: list[Any]  # The layout of a record, as NumPy describes it.
    policy: bytes | None = None  # The whole policy file.
    arithmetic: str = ""  # See the function `numeric_platform`.
    name: str = ""
    others: list[Loaded] = []
    signals: list[Signal] = []  # Use `signals_declared`, which also serves logs of format 1.
    # True if the robot is parked without asking the operator to support it first. Logs of format 1 have no such field,
    # and the release that wrote them never asked.
    hanging: bool = True

    @classmethod
    def of(
        cls,
        settings: Settings,
        robot: Robot,
        controllers: Sequence[Loaded],
        record: np.dtype[Any],
        signals: Sequence[Signal],
        hanging: bool,
    ) -> "Header":
        """Describe a run of this release."""
        first, *others = map(_without_self_test, controllers)
        return cls(
            format=FORMAT,
            release=_version("rtcontrol"),
            settings=settings,
            robot=robot,
            contract=first.contract,
            fields=record.descr,
            policy=first.policy,
            arithmetic=numeric_platform(),
            name=first.name,
            others=others,
            signals=list(signals),
            hanging=hanging,
        )

    @property
    def controllers(self) -> list[Loaded]:
        """All the controllers that were loaded. A tick's `controller` is an index into this list."""
        return [Loaded(self.name, self.contract, self.policy), *self.others]

    @property
    def record(self) -> np.dtype[Any]:
        """The dtype of one tick's record."""
        return _dtype(self.fields)

    @property
    def signals_declared(self) -> list[Signal]:
        """The declarations of the run's signals. A log of format 1 gives only the measured signals."""
        return self.signals or _measured_in_format_1(self.record, self.robot)

    def index_of(self, name: str) -> int:
        """Find a controller by its name, or by the path from which it was loaded."""
        names = [controller.name for controller in self.controllers]
        for key in (name, Path(name).stem):
            if key in names:
                return names.index(key)
        raise unknown("Only what was loaded at the start can be switched to", "controller", name, names)

    def with_policies(self, attached: Mapping[str, bytes]) -> "Header":
        """Return a copy of the header, with its policy files taken from the log's attachments."""
        others = [
            msgspec.structs.replace(other, policy=attached.get(policy_attachment(index)))
            for index, other in enumerate(self.others, 1)
        ]
        return msgspec.structs.replace(self, policy=attached.get(policy_attachment(0)), others=others)


def _version(package: str) -> str:
    from importlib.metadata import version  # Imported here, because only the process that starts a log needs it.

    return version(package)


def numeric_platform() -> str:
    """Return the processor's name and the library versions, which determine a tick's floating-point rounding."""
    from llvmlite.binding import (
        get_host_cpu_name,  # Imported here, because the parent of a paced run has no use for it.
    )

    libraries = [f"{name} {_version(name)}" for name in ("numba", "onnxruntime")]
    return ", ".join([f"{platform.machine()} {get_host_cpu_name()}", " ".join(platform.libc_ver()), *libraries])


def _measured_in_format_1(record: np.dtype[Any], robot: Robot) -> list[Signal]:
    """Migrate from format 1, in which the devices' signals are those between `joint_command` and `asked`."""
    names = record.names or ()
    signals = []
    for name in names[names.index("joint_command") + 1 : names.index("asked")]:
        if name.endswith("_padding"):
            continue
        signal = Signal(name, math.prod(record[name].shape), "devices", Role.MEASURED)
        if (input_spec := robot.inputs.get(name)) and f"{name}_stamp_ns" in names:
            signal = msgspec.structs.replace(
                signal,
                owner=input_spec.device or "the program",
                stamp=f"{name}_stamp_ns",
                timeout_ns=round(input_spec.timeout_s * 1e9) if input_spec.timeout_s else None,
                only_while_running=input_spec.api,
            )
        signals.append(signal)
    return signals


def _without_self_test(controller: Loaded) -> Loaded:
    contract = msgspec.structs.replace(controller.contract, self_test=None)
    return msgspec.structs.replace(controller, contract=contract)


def _dtype(fields: Any) -> np.dtype[Any]:
    if isinstance(fields, str):
        return np.dtype(fields)
    return np.dtype([(name, _dtype(kind), *map(tuple, shape)) for name, kind, *shape in fields])
