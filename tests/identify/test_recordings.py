"""Fits to real actuators, scored on runs that were not fitted."""

import pytest

PENDULUM = """<mujoco><option timestep="0.002" integrator="implicitfast"/><worldbody><body pos="0 0 1">
<joint name="servo" axis="0 1 0"/><inertial pos="0 0 -0.1" mass="0.49" diaginertia="1e-6 1e-6 1e-6"/></body></worldbody>
<actuator><position joint="servo" kp="0.221" kv="0.048" forcerange="-0.77 0.77"/></actuator></mujoco>"""


@pytest.mark.parametrize(
    ("fitted", "tested", "ideal_rad", "goal_rad"),
    [("b_1", ["b_0", "b_8"], 0.0217, 0.0035), ("a_april", ["a_march"], 0.0345, 0.007)],
)
def test_a_hanging_go2(cli, recordings, tmp_path, fitted, tested, ideal_rad, goal_rad):
    folder = recordings / "go2_hanging"
    files = ["--from", folder / f"{fitted}.npz", "--test", *(folder / f"{name}.npz" for name in tested)]
    result = cli("identify", folder / "model.xml", *files, "-o", tmp_path / "out.toml", "--json").json
    assert result["good"] and result["error_rad"] < goal_rad
    assert result["ideal_error_rad"] == pytest.approx(ideal_rad, rel=0.03)
    for joint in result["joints"].values():  # Smooth sweeps cannot tell the delay, and positions cannot tell the gain.
        low, high = joint["values"]["ranges"]["gain"]
        assert "delay_s" in joint["open"] and low <= 1 <= high


def test_an_xl330_at_another_gain(cli, recordings, tmp_path):
    folder = recordings / "xl330_pendulum"
    (tmp_path / "arm.xml").write_text(PENDULUM)
    files = ["--from", *sorted(folder.glob("p[18]00_*.npz")), "--test", *folder.glob("p200_*.npz")]
    result = cli("identify", tmp_path / "arm.xml", *files, "--json").json
    assert result["good"] and result["error_rad"] < 0.045
    assert result["ideal_error_rad"] == pytest.approx(0.295, rel=0.03)
    assert result["joints"]["servo"]["values"]["p_register"] == 100


def test_a_fit_at_low_gains_that_cannot_predict_a_high_gain_is_not_saved(cli, recordings, tmp_path):
    folder = recordings / "xl330_pendulum"
    (tmp_path / "arm.xml").write_text(PENDULUM)
    files = ["--from", *sorted(folder.glob("p[12]00_*.npz")), "--test", *folder.glob("p800_*.npz")]
    result = cli("identify", tmp_path / "arm.xml", *files)
    assert result.status == 1 and "fit such a recording too" in result.out
    assert not list(tmp_path.glob("*.toml"))
