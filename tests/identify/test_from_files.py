"""`identify --from`, on a leg whose motion plain MuJoCo makes, with none of our simulator."""

import mujoco
import numpy as np
import pytest

from rtcontrol.robot.actuators import read_actuators

LEG = """<mujoco><option timestep="0.001"/><default><joint axis="0 1 0" range="-170 170" {joint}/>
<geom type="capsule" size="0.02" fromto="0 0 0 0 0 -0.2" mass="{mass}"/></default><worldbody><body pos="0 0 1">
<joint name="hip"/><geom/><body pos="0 0 -0.2"><joint name="knee"/><geom/></body></body></worldbody></mujoco>"""
TRUTH = {"delay_s": 0.023, "gain": 0.8, "friction_nm": 0.15, "damping_nm_s_rad": 0.1, "armature_kg_m2": 0.02}
KP = 20.0
KD = 0.5


def record(mass=0.8, gain=TRUTH["gain"], seconds=8):
    """Return the arrays of a recording at 200 Hz, of sweeps and steps."""
    model = mujoco.MjModel.from_xml_string(
        LEG.format(joint='armature=".02" damping=".1" frictionloss=".15"', mass=mass)
    )
    data = mujoco.MjData(model)
    time = np.arange(0, seconds, 0.005)
    steps = np.random.default_rng(0).uniform(-0.1, 0.1, (4 * seconds, 2)).repeat(50, axis=0)
    targets = 0.8 * np.sin(time[:, None] * [1.5, 2.3]) + steps
    rows = []
    for step in range(5 * len(time)):
        data.qfrc_applied = gain * (KP * (targets[max(step - 23, 0) // 5] - data.qpos) - KD * data.qvel)
        rows.append([data.qpos.copy(), data.qvel.copy(), data.qfrc_applied.copy()])
        mujoco.mj_step(model, data)
    measured = dict(zip(("joint_pos", "joint_vel", "joint_torque"), np.swapaxes(rows[::5], 0, 1), strict=True))
    return {"time": time, "joint_names": ["hip", "knee"], "joint_target": targets, "kp": KP, "kd": KD, **measured}


@pytest.fixture(scope="module")
def arrays():
    return record()


@pytest.fixture
def identify(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "leg.xml").write_text(LEG.format(joint="", mass=0.8))

    def call(arrays, *options, **changes):
        np.savez("run.npz", **{key: value for key, value in (arrays | changes).items() if value is not None})
        return cli("identify", "leg.xml", "--from", "run.npz", *options)

    return call


@pytest.mark.parametrize("changes", [{}, {"joint_torque": None, "joint_vel": None}], ids=["torques", "positions"])
def test_it_finds_the_true_values(identify, arrays, tmp_path, changes):
    result = identify(arrays, "--json", **changes).json
    assert result["error_rad"] < 0.001 and result["ideal_error_rad"] > 0.02
    for actuator in read_actuators(tmp_path / "leg.actuators.toml", ["hip", "knee"]).joints.values():
        assert actuator.ranges.keys() == TRUTH.keys()
        for key, value in TRUTH.items():
            assert getattr(actuator, key) == pytest.approx(value, rel=0.2 if "damping" in key else 0.06), key
        # Only torque readings can tell a weak actuator from heavy links.
        assert (actuator.ranges["gain"][1] >= 1) == bool(changes)
    isaac_lab = result["trainers"]["Isaac Lab"]["hip"]
    assert isaac_lab["stiffness"] == pytest.approx(0.8 * KP, rel=0.05)
    assert isaac_lab["min_delay"] <= 0.023 / 0.005 + 0.5 and isaac_lab["max_delay"] == 5
    assert result["trainers"]["Playground"]["hip"]["Kd"] == pytest.approx(0.8 * KD + 0.1, rel=0.05)
    assert (tmp_path / "leg.actuators.png").read_bytes().startswith(b"\x89PNG")


def test_a_wrong_mass_leaves_the_gain_open(identify):
    hip = identify(record(mass=1.2, gain=1), "--json").json["joints"]["hip"]
    assert hip["values"]["gain"] < 0.8 and "gain" in hip["open"]
    assert hip["values"]["ranges"]["gain"][1] >= 0.98
    assert hip["values"]["ranges"]["friction_nm"][1] >= 0.14


def test_values_from_a_data_sheet_and_the_earlier_file_are_kept(identify, arrays, tmp_path):
    earlier = "[every_joint]\npeak_torque_nm = 30\ndelay_s = 0.1\n"
    (tmp_path / "leg.actuators.toml").write_text(earlier)
    result = identify(arrays)
    assert result.status == 0 and all(name in result.out for name in ("Isaac Lab", "mjlab", "Playground", "margins"))
    assert "'knee': DelayedPDActuatorCfg(" in (tmp_path / "leg.actuators.trainers.txt").read_text()
    knee = read_actuators(tmp_path / "leg.actuators.toml", ["hip", "knee"]).joints["knee"]
    assert (knee.peak_torque_nm, round(knee.delay_s, 2)) == (30, 0.02)
    assert (tmp_path / "leg.actuators.previous.toml").read_text() == earlier


def test_a_fit_that_fails_its_test_is_not_saved(identify, arrays, tmp_path):
    blocked = arrays["joint_pos"].clip(max=[9, 0.2])
    np.savez("blocked.npz", **arrays | {"joint_pos": blocked})
    result = identify(arrays, "--test", "blocked.npz")
    assert result.status == 1 and "not saved" in result.out
    assert not list(tmp_path.glob("*.toml")) and (tmp_path / "leg.actuators.rejected.png").exists()


@pytest.mark.parametrize(
    ("key", "change", "message"),
    [
        ("time", lambda time: time * 1000, "in seconds"),
        ("time", lambda time: time % 4, "backwards"),
        ("time", lambda time: time + (time > 4), "are missing"),
        ("joint_pos", np.degrees, "degrees"),
        ("joint_pos", np.transpose, "Expected (1600, 2)"),
        ("joint_pos", lambda values: values * np.nan, "NaN"),
        ("joint_target", lambda _: None, "`joint_target` is missing"),
        ("joint_target", lambda values: values * 0, "no joint's target moves"),
        ("joint_names", lambda _: ["hip", "kne"], "knee"),
        ("joint_names", lambda names: np.array(names, object), "joint_names.npy is not a plain array"),
        ("kp", lambda _: None, "`kp` is missing"),
    ],
)
def test_a_mistake_in_a_recording_is_named(identify, arrays, tmp_path, key, change, message):
    result = identify(arrays, **{key: change(arrays[key])})
    assert result.status == 2 and message in result.err
    assert not list(tmp_path.glob("*.toml"))


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--test", "run.npz"], "both"), (["--emulate"], "moves no robot"), (["-o", "leg.xml"], ".toml")],
)
def test_a_mistake_in_the_options_is_named(identify, arrays, options, message):
    result = identify(arrays, *options)
    assert result.status == 2 and message in result.err


def test_a_log_must_be_of_a_hanging_robot(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = ("run", "mx64quad", "--fast", "--seconds", 5, "--delay", 0.03)
    assert cli(*run, "--log", "floor.mcap").status == cli(*run, "--hang", "--log", "air.mcap").status == 0
    assert "--hang" in cli("identify", "mx64quad", "--from", "floor.mcap").err
    result = cli("identify", "mx64quad", "--from", "air.mcap", "--json").json
    assert result["delay_s"] == pytest.approx(0.03, abs=0.005)
    assert result["path"] == "mx64quad.emulated-actuators.toml"
