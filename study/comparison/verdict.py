"""The result of a comparison, worked out from the stored reruns."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import sqlalchemy as sa

from objectives.spaces import METHODS
from storage import studies, trials
from storage.studies import StoredStudy
from storage.trials import Trial
from study.catalogue import RERUNS, is_ours, name_of, optimizer_of
from study.comparison.reruns import VERDICT, results_of
from study.comparison.statistics import Interval, mean_interval

TEST_METRICS = ("test_accuracy", "test_loss")


@dataclass(frozen=True)
class Entry:
    """One setting of one optimizer, on the verdict's seeds."""

    optimizer: str
    tuned: bool
    origin: str
    hyperparameters: dict[str, Any]
    runs: list[Trial]

    @property
    def label(self) -> str:
        return self.optimizer if self.tuned else f"{self.optimizer}, untuned"

    @property
    def cost(self) -> float:
        """Of an epoch, in epochs of SGD."""
        return METHODS[self.optimizer].passes / METHODS["sgd"].passes

    def scores(self, metric: str) -> list[float]:
        return [run.attrs[metric] for run in self.runs]


@dataclass(frozen=True)
class Tuning:
    """What one optimizer's search had shown when the comparison was made."""

    best: float
    survey: list[float]


@dataclass(frozen=True)
class Verdict:
    name: str
    definition: dict[str, Any]
    budget: int
    test_examples: int
    reference: str  # the baseline that did best on validation, on the selection's seeds
    entries: list[Entry]
    tunings: dict[str, Tuning]

    @property
    def minimize(self) -> bool:
        return self.definition["metric"] == "loss"

    @property
    def tuned(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.tuned]

    @property
    def comparisons(self) -> int:
        return len(TEST_METRICS) * (len(self.tuned) - 1)

    def level(self, entry: Entry, metric: str) -> Interval:
        return mean_interval(entry.scores(metric), 1, self._resolution(metric))

    def difference(self, entry: Entry, metric: str) -> Interval:
        reference = next(other for other in self.tuned if other.optimizer == self.reference)
        paired = np.subtract(entry.scores(metric), reference.scores(metric))
        return mean_interval(paired.tolist(), self.comparisons, self._resolution(metric))

    def curves(self, entry: Entry) -> np.ndarray:
        """The validation metric by seed and epoch; no worse than guessing, which is also what follows divergence."""
        guess, epochs = self.definition["guess"], range(1, self.definition["epochs"] + 1)
        values = np.array([[run.curve.get(epoch, guess) for epoch in epochs] for run in entry.runs])
        return np.minimum(values, guess) if self.minimize else np.maximum(values, guess)

    def _resolution(self, metric: str) -> float:
        return 1 / self.test_examples if metric == "test_accuracy" else 0


def read_history(connection: sa.Connection, study: StoredStudy) -> list[Trial]:
    history = trials.read_states(connection, study)
    trials.fill(connection, history, ("phase", "rerun", "hyperparameters", "diverged", *TEST_METRICS))
    return history


def read_verdict(connection: sa.Connection, name: str) -> Verdict | None:
    """The last comparison under this name that ran to its end, if its studies are all still there."""
    ours = {study.name: study for study in studies.read_all(connection) if is_ours(study) and name_of(study) == name}
    recorded = next((study for study in ours.values() if study.attrs.get("comparison")), None)
    if recorded is None:
        return None
    plan, entries, tunings = recorded.attrs["comparison"], [], {}
    for optimizer, choice in plan["choices"].items():
        if (reruns := ours.get(f"{name}-{optimizer}{RERUNS}")) is None:
            return None
        history = read_history(connection, reruns)
        for tuned, origin, settings in (
            (True, choice["origin"], choice["tuned"]),
            (False, "default", choice["untuned"]),
        ):
            if settings is not None:
                runs = results_of(history, VERDICT, settings, plan["seeds"])
                entries.append(Entry(optimizer_of(reruns), tuned, origin, settings, runs))
        tunings[optimizer] = Tuning(choice["search_best"], choice["survey"])
    if any(len(entry.runs) < plan["seeds"] for entry in entries):
        return None
    entries.sort(key=lambda entry: not entry.tuned)
    definition = recorded.attrs["definition"]
    return Verdict(name, definition, plan["budget"], plan["test_examples"], plan["reference"], entries, tunings)
