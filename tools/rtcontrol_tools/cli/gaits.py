"""The command `rtcontrol gaits`, and its subcommands."""

import json as json_module
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import App, Parameter

from rtcontrol.errors import require_extra
from rtcontrol.files import refuse_to_overwrite

if TYPE_CHECKING:
    from rtcontrol_tools.gait_analysis.phases import Naming

gaits = App(name="gaits", help="Record a quadruped's motion, find its features with an autoencoder, and name gaits.")
Out = Annotated[Path | None, Parameter(alias="-o")]


@gaits.command
def record(
    robot: str = "mx64quad",
    /,
    *,
    gait: str | None = None,
    out: Out = None,
    air: bool = False,
    sim: bool = False,
    emulate: bool = False,
    hardware: bool = False,
    seed: int = 0,
    json: bool = False,
) -> None:
    """Record 13 runs of 5 s, with every sensor sampled every 25 ms.

    Parameters
    ----------
    robot
        A bundled robot's name or a robot file.
    gait
        One of the robot's gaits. By default, the one that the robot file names.
    out
        The file to write. By default ROBOT-GAIT.json.
    air
        Record the robot hanging in the air, and keep only the joints' channels. On hardware, hang it up first.
    sim
        Simulate the robot. This is the default.
    emulate
        Run the real drivers against emulated devices.
    hardware
        Run the real robot. It moves only when you arm it.
    seed
        The random seed for the simulated sensors' noise.
    json
        Print the result as one JSON object.
    """
    from rtcontrol.robot.file import load_robot
    from rtcontrol_tools.cli.run import chosen_backend
    from rtcontrol_tools.gait_analysis import recording
    from rtcontrol_tools.teleop.terminal import run_in_terminal

    backend = chosen_backend(sim, emulate, hardware)
    out = out or Path(f"{Path(robot).stem}-{gait or load_robot(robot).gait}{'-air' if air else ''}.json")
    refuse_to_overwrite(out)
    recorded = recording.record(robot, gait, air, backend, seed, run_in_terminal)
    recording.save(recorded, out)
    result = {"recording": str(out), "gait": recorded.gait, "runs": len(recorded.runs), "channels": recorded.channels}
    words = f"Recorded {len(recorded.runs)} runs of {recorded.gait} with {len(recorded.channels)} channels: {out}"
    _show(json, result, words)


@gaits.command
def learn(recording: Path, /, *, out: Out = None, latent: int = 3, seed: int = 0, json: bool = False) -> None:
    """Train the autoencoder on all runs but the last, and compare it with other latent sizes and with PCA.

    Parameters
    ----------
    recording
        A file from `gaits record`.
    out
        The file to write. By default RECORDING-model.json.
    latent
        The number of latent neurons, which form the middle layer.
    seed
        The random seed for the initial weights.
    json
        Print the result as one JSON object.
    """
    _require_learning_libraries()
    from rtcontrol_tools.gait_analysis import features
    from rtcontrol_tools.gait_analysis import recording as files
    from rtcontrol_tools.progress import progress_bar

    recorded = files.load(recording, files.Recording, "record")
    out = out or recording.with_name(f"{recording.stem}-model.json")
    refuse_to_overwrite(out)
    with progress_bar("Learning") as progress:
        model, figures = features.learn(recorded, latent, seed, progress)
    files.save(model, out)
    rows = [
        f"{row['latent']:<8} {row['loss']:<8.5f} {row['variance_share']:<12.1%} {row['pca_variance_share']:.1%}"
        for row in figures["widths"]
    ]
    lines = ["Loss and share of variance explained, on the held-out run:", "neurons  loss     autoencoder  PCA", *rows]
    _show(json, {"model": str(out), **figures}, "\n".join([*lines, f"Model with {latent} neurons: {out}"]))


@gaits.command
def decode(model: Path, /, *, out: Out = None, off: Literal["mean", "zero"] = "mean", json: bool = False) -> None:
    """Decode the last run from all latent neurons, and then from each one alone, and name the gaits that result.

    Parameters
    ----------
    model
        A file from `gaits learn`.
    out
        The folder for the motions, which `run --policy` plays. By default MODEL-motions.
    off
        The value at which the other neurons are held while one is decoded: their mean in training, or zero.
    json
        Print the result as one JSON object.
    """
    _require_learning_libraries()
    from rtcontrol.files import write_bytes
    from rtcontrol_tools.gait_analysis.features import Model
    from rtcontrol_tools.gait_analysis.motion import motion_policy
    from rtcontrol_tools.gait_analysis.recording import load

    loaded = load(model, Model, "learn")
    features = loaded.features()
    out = out or model.with_name(f"{model.stem}-motions")
    neurons = {"all": None, **{f"neuron-{k + 1}": k for k in range(loaded.latent)}}
    for label in neurons:
        refuse_to_overwrite(out / f"{label}.onnx", "Choose another folder with --out.")
    results = {}
    lines = []
    for label, neuron in neurons.items():
        samples = features.play(neuron, off)
        path = out / f"{label}.onnx"
        write_bytes(path, motion_policy(loaded.recording, samples, f"{model.stem}, {label}").content)
        naming = features.name(samples)
        results[label] = {**_to_json(naming), "motion": str(path)}
        lines.append(f"{label}: {_describe(naming) if naming else 'the hip angles are constant, or not periodic.'}")
    _show(json, results, "\n".join([*lines, f"Motions: {out}"]))


@gaits.command
def name(file: Path, /, *, json: bool = False) -> None:
    """Name the gait in a log, or in a CSV file with a column for each hip.

    Parameters
    ----------
    file
        A log of `run`, or a CSV file with columns such as time, LF, LH, RF and RH.
    json
        Print the result as one JSON object.
    """
    from rtcontrol_tools.gait_analysis.hips import read_hips
    from rtcontrol_tools.gait_analysis.phases import name_gait

    hips = read_hips(file)
    if not hips.timed:
        print(f"{file} has no time column, so its rows are taken to be evenly spaced.", file=sys.stderr)
    naming = name_gait(hips.times, hips.angles, str(file))
    _show(json, _to_json(naming) | ({} if hips.timed else {"period_s": None}), _describe(naming, hips.timed))


def _require_learning_libraries() -> None:
    for module in ("torch", "scipy", "onnx"):
        require_extra("train", module)


def _to_json(naming: "Naming | None") -> dict[str, Any]:
    if naming is None:
        return {"gait": None, "phases": None, "period_s": None}
    return {"gait": naming.gait, "phases": naming.phases, "period_s": float(f"{naming.period:.4g}")}


def _describe(naming: "Naming", timed: bool = True) -> str:
    """Describe a gait in one line. If the data were not `timed`, the period is given in rows."""
    lags = ", ".join(f"{leg} {round(lag, 2) % 1:.2f}" for leg, lag in naming.phases.items())
    return f"{naming.gait}, every {naming.period:.3g} {'s' if timed else 'rows'}. Lags in cycles: {lags}."


def _show(json: bool, result: dict[str, Any], words: str) -> None:
    """Print `result` as JSON if the user asked for that, and otherwise print `words`."""
    print(json_module.dumps(result) if json else words, flush=True)
