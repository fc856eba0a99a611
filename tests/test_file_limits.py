"""Each limit in docs/reference/files.md is enforced by the command that reads that kind of file.

test_files.py has the limits of TOML and YAML, and export/test_clips.py those of a clip's lines and frames.
"""

import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

STORED = Path(__file__).with_name("released") / "0.1.0"
EXPORT = "export model_1500.pt -o new.onnx --spec walk.spec.toml"
CLIP = "export model_1500.pt -o new.onnx --spec clip.toml"
MIB = 1 << 20


@pytest.fixture(autouse=True)
def _among_valid_files(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "files", ignore=shutil.ignore_patterns("*.mcap")))


def run_with(cli, name, command):
    """Return the message with which `command` refuses the file `name`."""
    Path("clip.toml").write_text(f'clip.file = "{name}"\n' + Path("walk.spec.toml").read_text())
    result = cli(*command.split())
    assert result.status == 2 and name in result.err, result.err
    return result.err


@pytest.mark.parametrize(
    ("name", "limit", "command"),
    [
        ("dog.actuators.toml", MIB, "run dog.toml --fast"),
        ("dog.calibration.toml", MIB, "run dog.toml --fast"),
        ("env.yaml", MIB, EXPORT),
        ("dog.xml", 64 * MIB, "run dog.toml --fast"),
        ("biped.urdf", 64 * MIB, "init biped.urdf -o new.toml"),
        ("walk.onnx", 256 * MIB, "inspect walk.onnx"),
        ("model_1500.pt", 1024 * MIB, EXPORT),
        ("clip.csv", 128 * MIB, CLIP),
        ("clip.npz", 1024 * MIB, CLIP),
        ("clip.onnx", 256 * MIB, CLIP),
        ("trace.npz", 1024 * MIB, f"{EXPORT} --check trace.npz"),
        ("hanging.npz", 1024 * MIB, "identify dog.toml --from hanging.npz"),
        ("unfinished/checkpoint.pt", 2048 * MIB, "export unfinished -o new.onnx"),
        ("unfinished/recipe.json", 64 * MIB, "export unfinished -o new.onnx"),
        ("unfinished-ars/checkpoint.json", 64 * MIB, "export unfinished-ars -o new.onnx"),
        ("gait.csv", 32 * MIB, "gaits name gait.csv"),
        ("gait.json", 64 * MIB, "gaits learn gait.json"),
        ("image.hex", 24 * MIB, "flash --hex image.hex --dry-run"),
    ],
)
def test_a_file_one_byte_too_large(cli, name, limit, command):
    with open(name, "wb") as file:
        file.truncate(limit + 1)  # The file is sparse, and takes no room on the disk.
    assert f"over the limit of {limit:,}" in run_with(cli, name, command)


@pytest.mark.parametrize("command", [CLIP, f"{EXPORT} --check big.npz", "identify dog.toml --from big.npz"])
def test_an_npz_file_that_would_expand_too_far(cli, command):
    with zipfile.ZipFile("big.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("time.npy", bytes(1000))
        archive.getinfo("time.npy").file_size = 1024 * MIB + 1
    assert "expands to 1,073,741,825 bytes, over the limit" in run_with(cli, "big.npz", command)


def test_a_trace_with_too_many_ticks(cli):
    np.savez_compressed("trace.npz", action=np.zeros((100_001, 8), np.int8))
    assert "Expected 2 to 100,000" in run_with(cli, "trace.npz", f"{EXPORT} --check trace.npz")


@pytest.mark.parametrize(
    ("part", "count", "said"),
    [
        ("<body><joint/></body>", 513, "joints, over rtcontrol's limit of 512"),
        ("<body/>", 2101, "bodies, over rtcontrol's limit of 2,100"),
        ('<replicate count="2"><body/></replicate>', 1051, "bodies, over rtcontrol's limit of 2,100"),
        ('<replicate count="9000"><geom/></replicate>', 1000, "18,000 geoms, over rtcontrol's limit"),
        ("<replicate count='9000'><replicate count='9000'><site/></replicate></replicate>", 1, "81,000,000 copies"),
        ("<geom/>", 10_001, "geoms, over rtcontrol's limit of 10,000"),
    ],
)
def test_a_model_with_too_many_parts(cli, part, count, said):
    Path("big.xml").write_text(f"<mujoco><worldbody>{part * count}</worldbody></mujoco>")
    assert said in run_with(cli, "big.xml", "init big.xml -o new.toml")


@pytest.mark.parametrize("folder", [".", "parts"], ids=["beside the main file", "beside the including file"])
def test_a_model_whose_included_file_has_too_many_parts(cli, folder):
    Path("parts").mkdir()
    Path("big.xml").write_text('<mujoco><include file="parts/scene.xml"/></mujoco>')
    Path("parts/scene.xml").write_text("<mujoco><include file='rocks.xml'/></mujoco>")
    Path(folder, "rocks.xml").write_text(f"<mujoco><worldbody>{'<geom/>' * 20_000}</worldbody></mujoco>")
    # The count stops at the limit, which shows that MuJoCo was not left to read them all.
    assert "at least 10,001 geoms" in run_with(cli, "big.xml", "init big.xml -o new.toml")


@pytest.mark.parametrize(("last", "said"), [(3, "already included"), (257, "rtcontrol's limit of 256")])
def test_a_model_with_a_ring_of_included_files(cli, last, said):
    for number in range(last + 1):
        Path(f"{number}.xml").write_text(f'<mujoco><include file="{(number + 1) % (last + 1)}.xml"/></mujoco>')
    assert said in run_with(cli, "0.xml", "init 0.xml -o new.toml")


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("<link/>" * 2049, "2,049 links, over the limit of 2,048"),
        (f"<link>{'<visual><geometry/></visual>' * 10_001}</link>", "10,001 shapes, over the limit of 10,000"),
        ("<gazebo>" * 32 + "</gazebo>" * 32, "limit of 32 levels"),
        ("<gazebo>" * 5000 + "</gazebo>" * 5000, "limit of 32 levels"),
    ],
    ids=["links", "shapes", "33 levels", "5,001 levels"],
)
def test_a_urdf_with_too_many_parts_or_levels(cli, content, said):
    Path("big.urdf").write_text(f"<robot>{content}</robot>")
    assert said in run_with(cli, "big.urdf", "init big.urdf -o new.toml")
