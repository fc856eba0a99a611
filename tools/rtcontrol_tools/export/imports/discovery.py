"""Finding the files that training left near a network, and choosing a reader for each."""

import os
import re
from pathlib import Path
from typing import Any

from rtcontrol.errors import InputError
from rtcontrol_tools.export.imports.berkeley import Berkeley
from rtcontrol_tools.export.imports.descriptors import Descriptors
from rtcontrol_tools.export.imports.env import Env
from rtcontrol_tools.export.imports.findings import METADATA_OF, Findings
from rtcontrol_tools.export.imports.holosoma import Holosoma
from rtcontrol_tools.export.imports.metadata import Metadata
from rtcontrol_tools.export.imports.reader import Reader
from rtcontrol_tools.export.imports.rl_games import RlGames
from rtcontrol_tools.export.imports.rl_sar import RlSar, settings_of
from rtcontrol_tools.export.imports.rsl_rl import RslRl
from rtcontrol_tools.export.imports.sb3 import StableBaselines
from rtcontrol_tools.export.imports.skrl import Skrl
from rtcontrol_tools.export.imports.unitree import Deploy
from rtcontrol_tools.export.imports.yaml_file import read_yaml
from rtcontrol_tools.export.sources import Source, open_source

YAML_READERS = (Descriptors, Env, Deploy, RslRl, RlGames, Skrl, StableBaselines, RlSar, Berkeley)
METADATA_READERS = (Metadata, Holosoma)
KINDS = (
    "env.yaml, IO descriptors, Unitree's deploy.yaml, rl_sar's config.yaml, Berkeley Humanoid Lite's YAML, or an "
    "agent.yaml of rsl_rl, rl_games, skrl or Stable-Baselines3"
)
# The settings files of a training run, with the most reliable first. The IO descriptors leave out some observation
# terms, and deploy.yaml rounds its numbers to three digits.
RUN_FILES = ("env.yaml", "*IO_descriptors.yaml", "deploy.yaml", "agent.yaml")
RUN_SUBFOLDERS = (".", "params", "io_descriptors")
# Folders that hold networks one level below the run: those of Isaac Lab's play script, rl_games and skrl.
NETWORK_FOLDERS = ("exported", "nn", "checkpoints")


def find_readers(source: Source, found: Findings) -> list[Reader]:
    """Return a reader for each file in the spec's `imports`, or else for each known file near `source`."""
    folder = source.path.parent
    listed = found.given.get("imports")  # `found.given` holds the keys that the user wrote in the spec.
    readers: list[Reader] = []
    for name in _run_files(folder) if listed is None else [_located(name, folder) for name in listed]:
        if reader := _reader_of_file(name, source, found):
            readers.append(reader)
        elif listed is None:
            found.stop_at(name, f"This file is in the run's folder, but export does not know it. Export reads {KINDS}.")
        else:
            raise InputError(f"{folder / name}: not a file that export reads: {KINDS}. Remove it from `imports`.")
    if listed is None:
        others = _deployment_files(source.path)
        if source.kind != "onnx" and any(isinstance(reader, Env) for reader in readers):
            others += _onnx_of_the_run(folder)
        # Other programs use these file names too, so a file that cannot be read does not stop the export.
        for name in others:
            try:
                reader = _reader_of_file(name, source, found)
            except InputError as error:
                found.skipped.append(str(error))
                continue
            if reader:
                readers.append(reader)
            else:
                found.skipped.append(f"{folder / name}: not a file that export reads: {KINDS}.")
    if reader := _reader_of_metadata(source, source, found):
        readers.append(reader)
    return readers


def trained_iterations(network: Path) -> int | None:
    """Return an rsl_rl network's training iterations, from its file name or from that of the run's last checkpoint."""
    for checkpoints in ([network], [path for run in _run_folders(network.parent) for path in run.glob("model_*.pt")]):
        numbers = [int(match[1]) for path in checkpoints if (match := re.fullmatch(r"model_(\d+)", path.stem))]
        if numbers:
            return max(numbers) + 1  # rsl_rl counts from zero.
    return None


def _reader_of_file(name: str, source: Source, found: Findings) -> Reader | None:
    """Return the reader for the file `name`, which is relative to the network's folder."""
    path = source.path.parent / name
    if path.suffix.lower() == ".onnx":
        reader = _reader_of_metadata(open_source(path), source, found)
    else:
        reader = _reader_of_yaml(path, name, source, found)
    if reader:
        found.files.append(name)
    return reader


def _reader_of_yaml(path: Path, name: str, source: Source, found: Findings) -> Reader | None:
    data: Any = read_yaml(path)
    kind = next((kind for kind in YAML_READERS if isinstance(data, dict) and kind.recognizes(data)), None)
    if kind is None:
        return None
    is_name_taken = any(Path(other).name == path.name for other in found.files)
    label = name if is_name_taken else path.name
    if kind is RlSar:
        data = settings_of(data)
        base = path.resolve().parent
        # A policy's folder lies one or two levels below the robot's.
        base_files = [parent / "base.yaml" for parent in (base, *base.parents[:2]) if (parent / "base.yaml").is_file()]
        if base_files and (base_settings := settings_of(read_yaml(base_files[0]))):
            data = base_settings | data
            label += " with base.yaml"
        elif base_files:
            found.skipped.append(f"{base_files[0]}: expected one table of rl_sar's settings, named after the robot.")
    return kind(label, data, found, source)


def _reader_of_metadata(onnx_file: Source, source: Source, found: Findings) -> Reader | None:
    metadata = onnx_file.metadata
    kind = next((kind for kind in METADATA_READERS if kind.recognizes(metadata)), None)
    return kind(METADATA_OF + onnx_file.path.name, metadata, found, source) if kind else None


def _run_folders(folder: Path) -> list[Path]:
    if folder.resolve().name in NETWORK_FOLDERS:
        return [folder, folder.resolve().parent]
    return [folder]


def _run_files(folder: Path) -> list[str]:
    """Return the names of all of the run's settings files, relative to `folder`."""
    places = [run / subfolder for run in _run_folders(folder) for subfolder in RUN_SUBFOLDERS]
    paths = [path for pattern in RUN_FILES for place in places for path in sorted(place.glob(pattern))]
    return list(dict.fromkeys(Path(os.path.relpath(path.resolve(), folder.resolve())).as_posix() for path in paths))


def _located(name: str, folder: Path) -> str:
    """Return the path of a file in the spec's `imports`: beside the network, or else among the run's settings files."""
    if (folder / name).exists():
        return name
    return next((path for path in _run_files(folder) if Path(path).name == name), name)


def _deployment_files(network: Path) -> list[str]:
    """Return the names of rl_sar's and Berkeley Humanoid Lite's files, where they exist."""
    names = ["config.yaml", f"{network.stem}.yaml", f"../configs/{network.stem}.yaml"]
    return [name for name in dict.fromkeys(names) if (network.parent / name).is_file()]


def _onnx_of_the_run(folder: Path) -> list[str]:
    """Return the name of the ONNX file that mjlab wrote beside its checkpoints. Its metadata has the joints' order."""
    for path in sorted(folder.glob("*.onnx")):
        try:
            if Metadata.recognizes(open_source(path).metadata):
                return [path.name]
        except InputError:
            continue  # A damaged file that the user did not name must not stop the export of a checkpoint.
    return []
