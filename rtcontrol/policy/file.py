"""The policy file: one ONNX model, with its contract as JSON in the metadata."""

import os
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from rtcontrol.errors import InputError
from rtcontrol.files import check_format, convert, read_bytes, starts_with
from rtcontrol.policy.clip import decode_table
from rtcontrol.policy.contract import FORMAT, Contract
from rtcontrol.policy.network import open_session, run_sequence
from rtcontrol.robot.file import find
from rtcontrol.state import Floats32

METADATA_KEY = "rtcontrol"  # The ONNX metadata entry that holds the contract.
CLIP_KEY = "rtcontrol_clip"  # The entry that holds the table of a clip's frames.
MAX_BYTES = 256 << 20  # The largest policy file.
# Processors round differently, so the self-test allows this error, relative to the largest output (or to 1, if larger).
SELF_TEST_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Policy:
    """A policy file that has passed its self-test."""

    name: str
    content: bytes  # The whole file.
    contract: Contract
    session: Any  # The onnxruntime session that runs the network.
    clip_table: Floats32 | None = None  # The frames of the contract's clip. See `rtcontrol.policy.clip`.


def load_policy(name_or_path: str | Path) -> Policy:
    """Read a policy file, or a shipped policy by name."""
    path = find(name_or_path, "policy", Path(str(files("rtcontrol_policies"))), ".onnx")
    if os.path.isdir(path):
        raise InputError(f"{path}: expected a policy file, found a folder. Name the .onnx file in it, or export one.")
    if starts_with(path, b"PK\x03\x04"):  # Torch and Stable-Baselines3 both save zip archives.
        raise InputError(f"{path}: expected a policy file, found a checkpoint. Make one with `rtcontrol export`.")
    return parse_policy(read_bytes(path, MAX_BYTES), str(path))


def parse_policy(content: bytes, where: str) -> Policy:
    """Open a policy file's bytes, check its contract and run its self-test. `where` names the file in errors."""
    session = open_session(content, where)
    metadata = session.get_modelmeta().custom_metadata_map
    text = metadata.get(METADATA_KEY)
    if text is None:
        raise InputError(
            f"{where}: a plain ONNX network, with no joints, rate or observation layout. "
            "Make a policy file from it with `rtcontrol export`."
        )
    try:
        data = msgspec.json.decode(text, type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{where}: its metadata is damaged ({error}). Export it again.") from None
    check_format(data, FORMAT, where)
    contract = convert(data, Contract, where)
    try:
        _self_test(session, contract)
        clip = contract.clip
        clip_table = decode_table(metadata.get(CLIP_KEY, ""), clip) if clip and clip.joints else None
    except InputError as error:
        raise InputError(f"{where}: {error} The file is damaged or was edited: export it again.") from None
    return Policy(Path(where).stem, content, contract, session, clip_table)


def _self_test(session: Any, contract: Contract) -> None:
    """Run the stored observations through the network, and refuse it if its actions differ from the stored ones."""
    test = contract.self_test
    outputs = len(contract.action_names)
    if test is None:
        raise InputError("it has no self-test.")
    steps = len(test.observations)
    observations_fit = [len(row) for row in test.observations] == [contract.inputs] * steps
    actions_fit = [len(row) for row in test.actions] == [outputs] * steps
    if not (observations_fit and actions_fit):
        raise InputError(f"its self-test does not fit a network of {contract.inputs} inputs and {outputs} outputs.")
    expected = np.array(test.actions)
    found = run_sequence(session, contract.state, np.array(test.observations, np.float32), outputs)
    tolerance = SELF_TEST_TOLERANCE * abs(expected).max(initial=1)
    wrong = ~(abs(found - expected) <= tolerance)  # Written as a negation, so that NaN counts as wrong.
    if wrong.any():
        step, k = np.argwhere(wrong)[0]
        raise InputError(
            f"self-test failed at step {step}: {contract.action_names[k]} is {found[step, k]:.6g}, "
            f"expected {expected[step, k]:.6g}."
        )
