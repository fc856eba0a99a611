"""Learning a recording's features with an autoencoder or with principal components, and decoding each feature alone."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import msgspec
import numpy as np
import torch
from scipy import signal

from rtcontrol.errors import InputError
from rtcontrol.state import Floats
from rtcontrol_tools.gait_analysis.autoencoder import MIDDLE, Autoencoders, shapes
from rtcontrol_tools.gait_analysis.phases import Naming, name_gait
from rtcontrol_tools.gait_analysis.recording import SAMPLE_S, Recording

CUTOFF_HZ = 4.0  # The cutoff of the low-pass filter on the torques, the IMU and the foot loads.
SWEPT_WIDTHS = (1, 2, 3, 4, 5, 6)  # The latent widths that `learn` compares.
FLAT_SHARE = 0.05  # A decoded motion has no gait if its hips swing by less than this share of the recorded swing.
Off = Literal["mean", "zero"]  # The value at which a latent neuron is held while it is switched off.


class Model(msgspec.Struct, frozen=True, kw_only=True):
    """The file that `rtcontrol gaits learn` writes: one trained autoencoder, and the recording that it learned from."""

    format: Literal[1] = 1
    kind: Literal["model"] = "model"
    recording: Recording
    latent: int  # The number of latent neurons.
    parameters: dict[str, list[float]]  # Each parameter as a flat list. `autoencoder.shapes` gives the shapes.

    def __post_init__(self) -> None:
        sizes = {name: len(values) for name, values in self.parameters.items()}
        if not 1 <= self.latent <= MIDDLE or sizes != {name: np.prod(shape) for name, shape in self._shapes().items()}:
            raise ValueError("its parameters do not fit its channels")

    def _shapes(self) -> dict[str, tuple[int, ...]]:
        legs = self.recording.leg_channels
        return shapes(legs, len(self.recording.channels) - legs, self.latent)

    def features(self) -> "Features":
        """Return the model's encoder and decoder, as functions of NumPy arrays."""
        parameters = {}
        for name, shape in self._shapes().items():
            parameters[name] = torch.tensor(self.parameters[name]).view(1, *shape)
        networks = Autoencoders(parameters, [self.latent])

        def on_arrays(function: Callable[[torch.Tensor], torch.Tensor]) -> Callable[[Floats], Floats]:
            return lambda values: function(torch.tensor(values, dtype=torch.float32))[0].double().numpy()

        return Features(Scaled(self.recording), on_arrays(networks.encode), on_arrays(networks.decode))


class Scaled:
    """A recording prepared for learning. Noisy channels are low-pass filtered, and every channel is scaled to 0 to 1.

    `training` holds all runs but the last, and `held_out` is the last run. Both are (samples, channels). The scale
    comes from `training` alone.
    """

    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        runs = np.array(recording.runs)
        noisy = [not name.endswith(("position", "velocity")) for name in recording.channels]
        sections = signal.butter(2, CUTOFF_HZ, fs=1 / SAMPLE_S, output="sos")
        runs[..., noisy] = signal.sosfiltfilt(sections, runs[..., noisy], axis=1)
        self._low = runs[:-1].min(axis=(0, 1))
        span = np.ptp(runs[:-1], axis=(0, 1))
        self._span = np.where(span > 1e-9, span, 1.0)
        scaled = (runs - self._low) / self._span
        self.training = np.concatenate(scaled[:-1])
        self.held_out = scaled[-1]
        if not self.held_out.var(axis=0).sum() > 1e-12:
            raise InputError("Every channel of the recording is constant. Record a robot that moves.")

    def unscaled(self, samples: Floats) -> Floats:
        """Convert scaled samples back to the recording's units."""
        return np.asarray(samples * self._span + self._low)


@dataclass(frozen=True)
class Features:
    """Prepared data, with functions that map its samples to latent values and back."""

    data: Scaled
    encode: Callable[[Floats], Floats]
    decode: Callable[[Floats], Floats]

    @classmethod
    def principal(cls, data: Scaled, width: int) -> "Features":
        """Return an encoder and a decoder that use the training data's first `width` principal components."""
        mean = data.training.mean(axis=0)
        axes = np.linalg.svd(data.training - mean, full_matrices=False)[2][:width]
        return cls(data, lambda samples: (samples - mean) @ axes.T, lambda latent: latent @ axes + mean)

    @property
    def loss(self) -> float:
        """The mean squared reconstruction error on the held-out run."""
        return float(np.square(self.decode(self.encode(self.data.held_out)) - self.data.held_out).mean())

    @property
    def variance_share(self) -> float:
        """The share of the held-out run's variance that the reconstruction explains."""
        return 1 - self.loss / float(self.data.held_out.var(axis=0).mean())

    def play(self, neuron: int | None = None, off: Off = "mean") -> Floats:
        """Return the held-out run in its own units, as decoded from one latent `neuron`, or from all if None."""
        latent = self.encode(self.data.held_out)
        if neuron is not None:
            other_neurons = self.encode(self.data.training).mean(axis=0) if off == "mean" else 0.0
            latent = np.where(np.arange(latent.shape[1]) == neuron, latent, other_neurons)
        return self.data.unscaled(self.decode(latent))

    def name(self, samples: Floats) -> Naming | None:
        """Return the gait of the `samples` that `play` returned, or None if the hips barely move or have no rhythm."""
        recording = self.data.recording
        hips = recording.hip_angles(samples)
        recorded = recording.hip_angles(np.array(recording.runs[-1]))
        if hips.std(axis=0).max() < FLAT_SHARE * recorded.std(axis=0).max():
            return None
        try:
            return name_gait(SAMPLE_S * np.arange(len(hips), dtype=float), hips)
        except InputError:
            return None


def train(
    recording: Recording, widths: Sequence[int], seed: int = 0, progress: Callable[[float], None] = lambda share: None
) -> list[Model]:
    """Train and return one model for each latent width, each from its own random weights."""
    legs = recording.leg_channels
    networks = Autoencoders.fresh(legs, len(recording.channels) - legs, widths, seed)
    networks.fit(Scaled(recording).training, seed, progress)
    models = []
    for k, width in enumerate(widths):
        kept_shapes = shapes(legs, len(recording.channels) - legs, width)
        parameters = {}
        for name, values in networks.parameters.items():
            # All networks were trained at the largest width, so drop this network's unused columns.
            parameters[name] = values[k, :, : kept_shapes[name][1]].flatten().tolist()
        models.append(Model(recording=recording, latent=width, parameters=parameters))
    return models


def learn(
    recording: Recording, latent: int = 3, seed: int = 0, progress: Callable[[float], None] = lambda share: None
) -> tuple[Model, dict[str, Any]]:
    """Return the model with `latent` neurons, and figures that compare it with other widths and with PCA."""
    if not 1 <= latent <= MIDDLE or seed < 0:
        raise InputError(
            f"Found --latent {latent} and --seed {seed}. Expected --latent from 1 to {MIDDLE}, and a --seed of 0 or "
            "more."
        )
    widths = sorted({latent, *SWEPT_WIDTHS})
    started_s = time.process_time()
    models = train(recording, widths, seed, progress)
    seconds = time.process_time() - started_s
    rows = []
    for model in models:
        learned = model.features()
        principal = Features.principal(learned.data, model.latent)
        shares = {"variance_share": learned.variance_share, "pca_variance_share": principal.variance_share}
        rows.append({"latent": model.latent, "loss": learned.loss, **shares})
    chosen = widths.index(latent)
    return models[chosen], {**rows[chosen], "cpu_seconds": seconds, "widths": rows}
