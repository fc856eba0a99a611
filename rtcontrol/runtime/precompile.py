"""Compiling, ahead of time, every kernel that a run will need. No real device is opened."""

import sys
import time

import msgspec

from rtcontrol.errors import RunError
from rtcontrol.jit import Kernel, cache_folder
from rtcontrol.kernels.cache import is_usable
from rtcontrol.kernels.team import team
from rtcontrol.loop.device import device_class, find_driver
from rtcontrol.loop.stamps import WriteStamps
from rtcontrol.loop.tick import Loop
from rtcontrol.loop.timer import Timer
from rtcontrol.loop.tuner import declare_tuning
from rtcontrol.loop.warm_up import WarmUpLoop
from rtcontrol.pipeline import build_pipeline, goals_for
from rtcontrol.policy.scan import declare_scan
from rtcontrol.policy.scan_grid import shared_scan
from rtcontrol.runtime.loading import load_choices
from rtcontrol.runtime.parallel_compile import parallel_compile
from rtcontrol.runtime.session import Session
from rtcontrol.settings import Settings
from rtcontrol.signals import Signals

TRIAL_S = 0.05  # The length of the simulated and emulated runs that are made in order to compile their kernels.


class Compiled(msgspec.Struct, frozen=True):
    """The result of `precompile`."""

    kernels: int  # How many were compiled. It is 0 if the cache had them all.
    seconds: float
    cache: str


def precompile(settings: Settings, sim: bool = False, emulate: bool = False) -> Compiled:
    """Fill the cache for this robot and its controllers on hardware and, if asked, in simulation and emulation."""
    started = time.monotonic()
    compiled_before = Kernel.missed
    folder = cache_folder()
    if not is_usable(folder):
        raise RunError(
            f"{folder}: cannot be written, so the compiled code would not be kept. Set XDG_CACHE_HOME to a folder "
            "that you can write to."
        )
    # With an operator, all the robot's gaits are loaded.
    attended = msgspec.structs.replace(settings, operator=True, fast=False)
    with parallel_compile(attended):
        _compile_loop(attended, with_drivers=True)
    brief = msgspec.structs.replace(settings, operator=False, fast=True, seconds=TRIAL_S, randomize=True)
    for backend in ["sim"] * sim + ["emulate"] * emulate:
        with Session(msgspec.structs.replace(brief, backend=backend)) as session:
            session.run()
    return Compiled(Kernel.missed - compiled_before, time.monotonic() - started, str(folder))


def help_run() -> None:
    """Be a helper of the run that `parallel_compile` describes in this process's arguments."""
    settings_json, *membership = sys.argv[1:]
    team.join(*membership)
    settings = msgspec.json.decode(settings_json, type=Settings)
    _compile_loop(settings, with_drivers=settings.backend != "sim")


def _compile_loop(settings: Settings, with_drivers: bool) -> None:
    robot, choices = load_choices(settings)
    clock = Timer(robot.period_ns)

    def declare_what_devices_would(signals: Signals) -> None:
        for name in robot.devices if with_drivers else ():
            driver, wiring = find_driver(name, robot, signals, clock, None, True, goals_for(robot, choices))
            device_class(driver).compile(wiring)
        declare_tuning(signals)
        for name, input_spec in robot.inputs.items():
            if name not in signals.declared:
                input_spec.blocks(name, signals)
        if scan := shared_scan(choice.contract.scan for choice in choices):
            declare_scan(signals, scan, "the program")
        # A driver may also add a signal that has no stamp of its own.
        widths = {"foot_load_n": len(robot.feet)} if robot.foot_sensors else {}
        for choice in choices:
            inputs = [term for term in choice.contract.terms if term.source == "input" and term.name]
            widths |= {str(term.name): len(choice.contract.source_names(term)) for term in inputs}
        unstamped = [name for name in widths if name not in robot.inputs]
        for name in unstamped:
            signals.add(name, widths[name])
        if unstamped:
            WriteStamps(signals, unstamped)

    pipeline = build_pipeline(robot, choices, declare_what_devices_would)
    _ = pipeline.estimator.step  # This is the largest kernel. Begun early, it does not keep the other cores waiting.
    WarmUpLoop(Loop(pipeline, {}, clock))
