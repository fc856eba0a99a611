"""The command `rtcontrol export`."""

import json as json_module
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from rtcontrol.errors import InputError, require_extra

if TYPE_CHECKING:
    from rtcontrol.policy.contract import Contract
    from rtcontrol_tools.export.exporter import Exported

TOLERANCE = 1e-4  # The default of --tolerance. It is well above the rounding errors of 32-bit networks.


def export(
    source: Path,
    /,
    *,
    output: Annotated[Path, Parameter(name=("--output", "-o"))],
    spec: Path | None = None,
    check: Path | None = None,
    tolerance: float = TOLERANCE,
    robot: str | None = None,
    trust: bool = False,
    force: bool = False,
    json: bool = False,
) -> None:
    """Turn a checkpoint into a policy file, and prove that both give the same outputs.

    Parameters
    ----------
    source
        A checkpoint of rsl_rl, rl_games, skrl or Stable-Baselines3, a TorchScript or ONNX file, or a run's folder.
        Or the log of a run that was tuned, to keep that tuning.
    output
        The policy file to write.
    spec
        A TOML file, or a shipped spec's name, with the settings that the run's files lack. By default, one is drafted.
    check
        A trace (.npz) from the training environment, to compare the whole controller with.
    tolerance
        The largest difference that --check allows.
    robot
        A bundled robot's name or a robot file that the policy must fit.
    trust
        Load TorchScript, which runs code from the file.
    force
        Replace the output if it exists.
    json
        Print the result as one JSON object.
    """
    if tolerance != TOLERANCE and not check:
        raise InputError("--tolerance applies only to --check. Add --check with a trace, or drop --tolerance.")
    # A run of `rtcontrol train` has a recipe.json, which holds everything that a spec would say.
    if source.name == "checkpoint.pt" and os.path.isfile(source.with_name("recipe.json")):
        source = source.parent
    if os.path.isfile(source / "recipe.json"):
        if spec or check or robot:
            raise InputError(f"{source}: a run's folder brings its own settings. Drop --spec, --check and --robot.")
        _export_own_run(source, output, force, json)
        return
    for module in ("onnx", "yaml"):
        require_extra("export", module)
    if source.suffix.lower() == ".mcap":
        if spec or check or robot:
            raise InputError(f"{source}: a log brings its own policy and robot. Drop --spec, --check and --robot.")
        _export_tuned(source, output, force, json)
        return
    from rtcontrol.robot.file import load_robot
    from rtcontrol_tools.export import exporter

    result = exporter.export(
        source,
        output,
        spec,
        check,
        robot=load_robot(robot) if robot else None,
        tolerance=tolerance,
        trust=trust,
        force=force,
        say=lambda note: print(f"note: {note}", file=sys.stderr),
    )
    if json:
        _print_json(result, output)
    else:
        _print_text(result, output)


def _export_own_run(folder: Path, output: Path, force: bool, json: bool) -> None:
    from rtcontrol_tools.train import save_run

    contract = save_run(folder, output, force).contract
    if json:
        print(json_module.dumps(_summary(contract, output)))
    else:
        print(f"Wrote {output}, from the latest checkpoint in {folder}.")


def _export_tuned(log: Path, output: Path, force: bool, json: bool) -> None:
    from rtcontrol.policy.tuning import describe
    from rtcontrol_tools.export.tuned import export_tuned

    policy, tuning = export_tuned(log, output, force)
    if json:
        print(json_module.dumps(_summary(policy.contract, output) | {"tuning": tuning._asdict()}))
    else:
        print(f"Wrote {output}, with the tuning that {log} ended on: {describe(tuning)}.")


def _summary(contract: "Contract", output: Path) -> dict[str, object]:
    return {"output": str(output), "inputs": contract.inputs, "outputs": len(contract.action_names)}


def _print_json(result: "Exported", output: Path) -> None:
    import msgspec

    contract = result.policy.contract
    details = {
        "opset": result.opset,
        "origin": contract.origin,
        "proof_error": result.proof_error,
        "check": msgspec.to_builtins(result.checked),
    }
    print(json_module.dumps(_summary(contract, output) | details))


def _print_text(result: "Exported", output: Path) -> None:
    contract = result.policy.contract
    print(f"Read {'; '.join(dict.fromkeys(contract.origin.values()))}.")
    print(f"The exported network gives the same outputs as its source (largest difference {result.proof_error:.2g}).")
    if result.checked:
        errors = ", ".join(f"{array} {error:.1e}" for array, error in result.checked.errors.items())
        print(f"The policy matches the trace over {result.checked.ticks} ticks. Largest differences: {errors}.")
    else:
        print("The observation, joint order and scales are unchecked: --check TRACE.npz compares them with training.")
    print(f"Wrote {output}: {len(contract.joints)} joints at {contract.rate_hz:g} Hz, {contract.inputs} inputs.")
