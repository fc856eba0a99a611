"""Running a policy's network in onnxruntime, on arrays that are bound once.

This is the only file that uses private parts of onnxruntime (see `Network.__init__`). They are why pyproject.toml sets
an upper bound on its version.
"""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnxruntime

from rtcontrol.errors import InputError
from rtcontrol.state import Floats32

# The names of the network's input and output tensors in a policy file.
INPUT = "observation"
OUTPUT = "action"


def open_session(model: bytes, where: str) -> Any:
    """Load an ONNX model to run on one CPU thread. Error messages begin with `where`."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4
    try:
        return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"], enable_fallback=False)
    except Exception as error:  # onnxruntime's errors share no narrower base.
        reason = str(error).rpartition(" : ")[2].strip()
        raise InputError(
            f"{where}: not a complete ONNX model that this onnxruntime can run ({reason}). "
            "If it was cut short, copy it again. Otherwise make it anew with `rtcontrol export`."
        ) from None


class Network:
    """One robot's network, which reads the array `observation` and overwrites the array `action`.

    `step()` runs the network and advances its recurrent state, if it has one. `evaluate()` runs it without advancing
    the state, so an extra call to warm the processor's caches changes nothing.
    """

    def __init__(self, session: Any, state: Mapping[str, str], observation: Floats32, action: Floats32) -> None:
        """`state` maps each recurrent output's name to the input that it feeds. Both arrays must be contiguous."""
        shapes = {tensor.name: _shape(tensor) for tensor in (*session.get_inputs(), *session.get_outputs())}
        inputs = sorted(tensor.name for tensor in session.get_inputs())
        if inputs != sorted([INPUT, *state.values()]) or not {OUTPUT, *state} <= set(shapes):
            raise InputError(
                f"the network's tensors are {', '.join(shapes)}. Expected {INPUT}, {OUTPUT} and state {dict(state)}."
            )
        for name, array in ((INPUT, observation), (OUTPUT, action)):
            if math.prod(shapes[name]) != array.size:
                raise InputError(
                    f"the network's {name} has shape {shapes[name]}, but the contract has {array.size} values."
                )

        state_size = sum(math.prod(shapes[name]) for name in state.values())
        self.state = np.zeros(state_size, np.float32)
        self._next_state = np.zeros(state_size, np.float32)
        self._arrays = (observation, action)  # The binding holds only the addresses, so keep the arrays alive.
        binding = session.io_binding()
        self._binding = binding
        binding.bind_input(INPUT, "cpu", 0, np.float32, shapes[INPUT], observation.ctypes.data)
        binding.bind_output(OUTPUT, "cpu", 0, np.float32, shapes[OUTPUT], action.ctypes.data)
        start = 0
        for output_name, input_name in state.items():
            shape = shapes[input_name]
            binding.bind_input(input_name, "cpu", 0, np.float32, shape, self.state[start:].ctypes.data)
            binding.bind_output(output_name, "cpu", 0, np.float32, shape, self._next_state[start:].ctypes.data)
            start += math.prod(shape)

        # The public `session.run_with_iobinding` is a Python wrapper around this private method, and adds 1 us to each
        # call (onnxruntime 1.32). Passing None for the options would make onnxruntime construct them on every call.
        self.evaluate: Callable[[], None] = functools.partial(
            session._sess.run_with_iobinding, binding._iobinding, onnxruntime.RunOptions()
        )
        self.step: Callable[[], None] = self._step_recurrent if state else self.evaluate

    def _step_recurrent(self) -> None:
        self.evaluate()
        self.state[...] = self._next_state

    def reset(self) -> None:
        """Set the recurrent state to zero."""
        self.state[...] = 0


def run_sequence(session: Any, state: Mapping[str, str], observations: Floats32, outputs: int) -> Floats32:
    """Return the actions (steps, outputs) for the `observations` (steps, inputs), starting from a zero state."""
    observation = np.zeros(observations.shape[1], np.float32)
    action = np.zeros(outputs, np.float32)
    network = Network(session, state, observation, action)
    actions = np.zeros((len(observations), outputs), np.float32)
    for index, row in enumerate(observations):
        observation[:] = row
        try:
            network.step()
        except Exception as error:
            raise InputError(f"the network does not run: {error}") from None
        actions[index] = action
    return actions


def _shape(tensor: Any) -> list[int]:
    """Return a tensor's shape, with 1 for each dimension of variable size, such as the batch."""
    return [size if isinstance(size, int) else 1 for size in tensor.shape]
