"""The KHR-3HV paper's search for the best reference motion, which runs during the episodes that PPO learns from.

Optuna's Tree-structured Parzen Estimator (TPE) proposes candidates for the four lengths that shape the sines gait.
"""

from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import numpy as np
import optuna

from rtcontrol.state import Floats, Mask
from rtcontrol_tools.train.schema import Search

optuna.logging.set_verbosity(optuna.logging.WARNING)


@dataclass
class _Candidate:
    """One set of lengths, with the scores of its episodes that have ended."""

    trial: optuna.Trial
    lengths_mm: list[int]  # The trial's parameters. Optuna makes a deep copy of them at each access.
    episodes_started: int = 0
    scores: list[float] = field(default_factory=list)


class GaitSearch:
    """Assigns a candidate to each new episode, and scores the candidate when all its episodes have ended.

    A candidate takes effect by being written to the robot's row of the gait's signal `shape_m`, of shape (robots, 4).
    """

    def __init__(self, settings: Search, shape_m: Floats, seed: int) -> None:
        self.settings = settings
        self._shape_m = shape_m
        self._space: dict[str, Any] = {
            name: optuna.distributions.IntDistribution(low, high) for name, (low, high) in settings.ranges.items()
        }
        self._study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed % 2**32))
        self._running: list[_Candidate | None] = [None] * len(shape_m)  # The candidate that each robot is trying.
        self._latest: _Candidate | None = None
        self.history: list[list[float]] = []  # For each scored candidate: its four lengths in mm, then its score.
        self.frozen = False  # Once this is set, the search has ended and every episode uses the best candidate.

    def begin(self, which: Mask, whole_episodes: float) -> None:
        """Assign candidates to the robots that the mask `which` selects, as their episodes start.

        `whole_episodes` is the number of episodes that would have started by now if no robot had fallen. At most one
        new candidate is drawn for every `settings.episodes` of those. Otherwise, early in training when the robots fall
        at once, most of the time would be spent on drawing candidates.
        """
        if self.frozen:
            if best := best_parameters(self.history, self.settings):
                self._shape_m[which] = [*best.values()]
            return
        for robot in np.flatnonzero(which):
            latest = self._latest
            if not latest or self._is_used_up(latest, whole_episodes):
                trial = self._study.ask(self._space)
                self._latest = _Candidate(trial, [trial.params[name] for name in self._space])
                self._score_if_finished(latest)
                latest = self._latest
            latest.episodes_started += 1
            self._running[robot] = latest
            self._shape_m[robot] = [length / 1000 for length in latest.lengths_mm]

    def _is_used_up(self, candidate: _Candidate, whole_episodes: float) -> bool:
        """Return whether `candidate` has had its episodes, and the run is far enough along for the next candidate."""
        episodes = self.settings.episodes
        return candidate.episodes_started >= episodes and (candidate.trial.number + 1) * episodes < whole_episodes

    def end(self, which: Mask, scores: Floats) -> None:
        """Record the `scores` (one for each robot) of the episodes that have ended, which the mask `which` selects."""
        for robot in np.flatnonzero(which):
            if (candidate := self._running[robot]) and not self.frozen:
                candidate.scores.append(float(scores[robot]))
                self._score_if_finished(candidate)

    def _score_if_finished(self, candidate: _Candidate | None) -> None:
        """Report a candidate's mean score to Optuna, once all its episodes have ended and it will get no more."""
        if candidate and candidate is not self._latest and len(candidate.scores) == candidate.episodes_started:
            score = fmean(candidate.scores)
            self._study.tell(candidate.trial, score)
            self.history.append([*candidate.lengths_mm, score])

    def restore(self, history: list[list[float]]) -> None:
        """Continue from the `history` of an interrupted run."""
        self.history = history
        for *lengths, score in history:
            params = dict(zip(self._space, map(int, lengths), strict=True))
            self._study.add_trial(optuna.trial.create_trial(params=params, distributions=self._space, value=score))


def best_parameters(history: list[list[float]], settings: Search) -> dict[str, float]:
    """Return the best candidate's gait parameters, in metres. The result is empty if none has been scored."""
    best = max(history, key=lambda trial: trial[-1], default=[])
    return {name: length / 1000 for name, length in zip(settings.ranges, best, strict=False)}
