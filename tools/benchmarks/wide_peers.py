"""The scripts that a user would write instead, for `wide`. Each imports only what it needs, and never rtcontrol.

python wide_peers.py FUNCTION ARGUMENT ...
"""

import json
import sys
import time
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np

COMMAND = (0.5, 0.0, 0.1)
SCALE = 0.25
KP = 20.0
KD = 0.5
SUBSTEPS = 5
VELOCITY_SCALE = 0.05
PROOF_STEPS = 64  # How many random inputs `export` compares the two networks on.
Network = Callable[[Any], Any]


class Controller:
    """A short deployment loop, with gravity computed in Python floats and a history that is shifted in place."""

    def __init__(self, network: Network, joints: int, frames: int = 1) -> None:
        self.network = network
        self.history = np.zeros((frames, 9 + 3 * joints), np.float32)
        self.last_action = np.zeros(joints, np.float32)

    def step(self, attitude: Any, gyro: Any, position: Any, velocity: Any, command: Any) -> Any:
        """Return the joints' position targets for one set of readings."""
        w, x, y, z = attitude.tolist()
        gravity = (2 * (w * y - x * z), -2 * (y * z + w * x), 2 * (x * x + y * y) - 1)
        if len(self.history) > 1:
            self.history[:-1] = self.history[1:]
        terms = [command, gyro, gravity, position, velocity * VELOCITY_SCALE, self.last_action]
        self.history[-1] = np.concatenate(terms)
        self.last_action = np.minimum(np.maximum(self.network(self.history.reshape(1, -1))[0], -100), 100)
        return self.last_action * SCALE


def from_session(session: Any) -> Network:
    """Wrap an onnxruntime session as a function from an observation to an action."""
    return lambda observation: session.run(None, {"observation": observation})[0]


def load_network(path: str) -> Network:
    """Open an ONNX file, to run on one thread."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return from_session(onnxruntime.InferenceSession(path, options))


def usage() -> None:
    """Print a script's help, after the imports that such a script has at its top."""
    import argparse

    import mujoco  # noqa: F401
    import onnxruntime  # noqa: F401

    argparse.ArgumentParser().print_help()


def simulate(model_path: str, policy: str, ticks: str) -> None:
    """In the style of unitree_rl_gym's deploy_mujoco.py, but with MuJoCo's own servos. Prints the last angles."""
    import mujoco

    model = mujoco.MjModel.from_xml_path(model_path)
    data = mujoco.MjData(model)
    controller = Controller(load_network(policy), model.nu)
    for _ in range(int(ticks)):
        data.ctrl = controller.step(data.qpos[3:7], data.qvel[3:6], data.qpos[7:], data.qvel[6:], COMMAND)
        mujoco.mj_step(model, data, SUBSTEPS)
    print(json.dumps(data.qpos[7:].tolist()))


def stand_by(policy: str, joints: str) -> None:
    """Get a deployment loop ready, say so, and then step it at 100 Hz with constant readings. It has no log."""
    controller = Controller(load_network(policy), int(joints))
    readings = (np.array([1.0, 0, 0, 0]), np.zeros(3), np.zeros(int(joints)), np.zeros(int(joints)), COMMAND)
    controller.step(*readings)
    print("ready", flush=True)
    while True:
        time.sleep(0.01)
        controller.step(*readings)


def inspect(policy: str) -> None:
    """Check the model, run it once, and print its sizes."""
    import onnx

    model = onnx.load(policy)
    onnx.checker.check_model(model)
    inputs = model.graph.input[0].type.tensor_type.shape.dim[-1].dim_value
    outputs = load_network(policy)(np.zeros((1, inputs), np.float32)).size
    print(json.dumps({"inputs": inputs, "outputs": outputs}))


def make_actor(sizes: list[int]) -> Any:
    """Return a torch MLP with these layer sizes and ELU activations."""
    import torch

    layers = [part for a, b in pairwise(sizes) for part in (torch.nn.Linear(a, b), torch.nn.ELU())]
    return torch.nn.Sequential(*layers[:-1])


def export(checkpoint: str, output: str) -> None:
    """Export the actor as Isaac Lab does, and then compare it with its source on as many inputs as we do."""
    import torch

    saved = torch.load(checkpoint)["model_state_dict"]
    weights = {key.removeprefix("actor."): value for key, value in saved.items() if key.startswith("actor.")}
    shapes = [value.shape for key, value in weights.items() if key.endswith("weight")]
    actor = make_actor([shapes[0][1], *(shape[0] for shape in shapes)])
    actor.load_state_dict(weights)
    rows = torch.randn(PROOF_STEPS, 1, shapes[0][1])
    torch.onnx.export(actor, (rows[0],), output, input_names=["observation"], dynamo=False)
    network = load_network(output)
    for row in rows:
        np.testing.assert_allclose(network(row.numpy()), actor(row).detach().numpy(), atol=1e-4)


def messages(log: str) -> Iterator[bytes]:
    """Yield the bytes of each tick's record in a log."""
    from mcap.records import Channel, Message
    from mcap.stream_reader import StreamReader

    with open(log, "rb") as file:
        ticks = None
        for record in StreamReader(file, validate_crcs=True).records:
            if isinstance(record, Message) and record.channel_id == ticks:
                yield record.data[4:]
            elif isinstance(record, Channel) and record.topic == "/tick":
                ticks = record.id


def read(log: str) -> Any:
    """Read all ticks in the MCAP library's quickest way. Their dtype comes from an empty array beside the log."""
    return np.frombuffer(b"".join(messages(log)), np.load(f"{log}.npy").dtype)


def replay(log: str, policy: str) -> None:
    """Check that the network gives the logged actions again."""
    ticks = read(log)
    imu = ticks["imu"]
    joint = ticks["joint"]
    command = ticks["command"]
    controller = Controller(load_network(policy), joint.shape[1])
    inputs = zip(imu["attitude"], imu["gyro"], joint["position"], joint["velocity"], command, strict=True)
    np.testing.assert_allclose([controller.step(*row) for row in inputs], ticks["action"] * SCALE, atol=1e-4)


def plot(log: str, page: str) -> None:
    """Plot only each joint's command and position, and print the RMS tracking errors in rad."""
    from plotly.subplots import make_subplots

    ticks = read(log)
    wanted = ticks["joint_command"]["position"].T
    found = ticks["joint"]["position"].T
    figure = make_subplots(len(wanted), shared_xaxes=True)
    times_s = ticks["tick"]["now_ns"] / 1e9
    for row, lines in enumerate(zip(wanted, found, strict=True), 1):
        for line in lines:
            figure.add_scatter(x=times_s, y=line, row=row, col=1)
    figure.write_html(page)
    print(json.dumps(np.sqrt(np.square(wanted - found).mean(axis=1)).tolist()))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
