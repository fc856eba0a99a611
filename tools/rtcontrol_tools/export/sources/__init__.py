"""Reads a network from any kind of source file. torch is imported only for the kinds that need it."""

import re
from dataclasses import dataclass
from pathlib import Path

from rtcontrol.errors import InputError, require_extra
from rtcontrol.files import read_bytes
from rtcontrol_tools.archive import MAX_BYTES, ZIP_MAGIC, open_zip
from rtcontrol_tools.export.sources.net import READS, Kind, Net, Normalizer, Options
from rtcontrol_tools.export.sources.onnx_file import parse_onnx, read_onnx
from rtcontrol_tools.export.sources.vecnormalize import read_vecnormalize

PICKLE_MAGIC = b"\x80"  # The first byte of a checkpoint from before torch 1.6. Later ones are zip files.
KINDS = {"onnx": "ONNX", "torchscript": "TorchScript", "checkpoint": "a checkpoint", "sb3": "a Stable-Baselines3 zip"}
SUFFIXES = (".pt", ".pth", ".onnx", ".zip")
# Where rsl_rl, skrl and rl_games save checkpoints in a run's folder, and how each name gives the training step.
CHECKPOINT_NAMES = {"*.pt": r"model_(\d+)", "checkpoints/*.pt": r"agent_(\d+)", "nn/*.pth": r"last_.*_ep_(\d+)_rew_.*"}


@dataclass(frozen=True)
class Source:
    """A file that holds a network, read into memory."""

    path: Path
    content: bytes
    kind: Kind

    @property
    def is_graph(self) -> bool:
        """Whether the file holds the network's computation, and not only its weights."""
        return self.kind in ("onnx", "torchscript")

    @property
    def unread_options(self) -> list[str]:
        """The options that do not apply to this kind of source file."""
        return [key for keys in READS.values() for key in keys if key not in READS[self.kind]]

    @property
    def metadata(self) -> dict[str, str]:
        """The metadata of an ONNX file. Other kinds have none."""
        props = parse_onnx(self.content, self.path).metadata_props if self.kind == "onnx" else []
        return {prop.key: prop.value for prop in props}


def latest_in(run: Path) -> Path:
    """Return the network in a run's folder: mjlab's ONNX file, named after the folder, or else the last checkpoint."""
    if (exported := run / f"{run.resolve().name}.onnx").is_file():
        return exported
    by_step = {}
    for pattern, name in CHECKPOINT_NAMES.items():
        for path in run.glob(pattern):
            if match := re.fullmatch(name, path.stem):
                by_step[int(match[1])] = path
    if by_step:
        return by_step[max(by_step)]
    near = sorted(path for pattern in ("*", "*/*") for path in run.glob(pattern) if path.suffix in SUFFIXES)
    example = f", such as {near[-1]}" if near else ""
    raise InputError(
        f"{run}: not a run's folder: it has no model_N.pt of rsl_rl, no checkpoint of rl_games or skrl, and no "
        f"recipe.json of `rtcontrol train`. Name the network's file{example}."
    )


def open_source(path: Path) -> Source:
    """Read a file, and detect its kind from its content, since TorchScript and checkpoints both end in .pt."""
    content = read_bytes(path, MAX_BYTES)
    if content.startswith(b"version https://git-lfs"):
        raise InputError(f"{path}: a Git LFS pointer, not the network. Run `git lfs pull` in its repository.")
    if not content.startswith(ZIP_MAGIC):
        return Source(path, content, "checkpoint" if content.startswith(PICKLE_MAGIC) else "onnx")
    with open_zip(content, str(path)) as archive:
        names = archive.namelist()
    if {"data", "policy.pth"} <= set(names):
        return Source(path, content, "sb3")
    inner = {name.partition("/")[2] for name in names}
    if "data.pkl" not in inner:
        raise InputError(
            f"{path}: a zip that holds {', '.join(names[:4])}, but no network. Expected a Stable-Baselines3 zip, a "
            "torch checkpoint, TorchScript or ONNX. If one is inside, unpack it."
        )
    return Source(path, content, "torchscript" if "constants.pkl" in inner else "checkpoint")


def read_net(source: Source, options: Options, folder: Path, trust: bool, outputs: int | None = None) -> Net:
    """Read the network in `source`, with its normaliser.

    `folder` holds the files that `options` names. `trust` allows TorchScript, which runs code. `outputs` is the number
    of actions that the spec expects.
    """
    if useless := [key for key in source.unread_options if getattr(options, key) != getattr(Options(), key)]:
        raise InputError(f"{source.path} is {KINDS[source.kind]}, so `{useless[0]}` would change nothing. Remove it.")
    net = _read(source, options, trust, outputs)
    _attach_normalizer(net, source, options, folder)
    if net.normalizer:
        normalizer = "normalised"
    elif net.shows_no_normalizer:
        normalizer = "normalizer none"
    else:
        normalizer = f"normalizer {str(options.normalizer or 'unknown').lower()}"
    net.description = f"{source.path.name}: {net.description}, {net.width} to {net.outputs}, {normalizer}"
    return net


def _attach_normalizer(net: Net, source: Source, options: Options, folder: Path) -> None:
    """Give `net` the normaliser that the options name, and refuse options that contradict the file."""
    given = options.normalizer
    word = given.lower() if isinstance(given, str) else None
    if net.normalizer and given is not None and word != "inside":
        raise InputError(
            f"{source.path} holds the statistics of a normaliser, which would be left unused. "
            'Set normalizer = "inside", or check that agent.yaml is from the same run.'
        )
    if word == "inside" and not (net.normalizer or source.is_graph):
        raise InputError(
            f"{source.path} holds no normaliser, but the spec or agent.yaml says that training used one. "
            "Give its statistics as `normalizer`, or use the whole checkpoint."
        )
    if given is None and not (net.normalizer or net.shows_no_normalizer):
        net.missing.setdefault("normalizer", _normalizer_advice(folder))
    elif isinstance(given, Normalizer):
        net.normalizer = given
    elif given is not None and word not in ("none", "inside"):
        net.normalizer = read_vecnormalize(folder / given)
    if net.normalizer and len(net.normalizer.mean) != net.width:
        raise InputError(
            f"{source.path} takes {net.width} inputs, but its normaliser has {len(net.normalizer.mean)}. "
            "Are they from the same run?"
        )


def _normalizer_advice(folder: Path) -> str:
    if nearby := [*folder.glob("*.pkl"), *folder.glob("*/vecnormalize.pkl")]:
        return f'The VecNormalize file of the run (perhaps "{nearby[0].relative_to(folder).as_posix()}"), or "none".'
    return '"inside" if the file normalises its own input, "none" if training did not, or a VecNormalize file.'


def _read(source: Source, options: Options, trust: bool, outputs: int | None) -> Net:
    """Call the reader for the source's kind."""
    if source.kind == "onnx":
        return read_onnx(source.content, source.path, options)
    if source.kind == "torchscript" and not trust:
        raise InputError(
            f"{source.path} is TorchScript: it holds code, and loading it runs that code with your rights. "
            "Add --trust if you trust its author, or export the run's checkpoint or ONNX file."
        )
    require_extra("export", "torch")
    from rtcontrol_tools.export.sources import checkpoint, sb3, torchscript

    if source.kind == "torchscript":
        return torchscript.read_torchscript(source.content, source.path, options.width)
    if source.kind == "sb3":
        return sb3.read_sb3(source.content, source.path, options)
    return checkpoint.read_checkpoint(source.content, source.path, options, outputs)
