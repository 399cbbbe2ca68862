"""The result of a comparison, worked out from the stored reruns."""

from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import sqlalchemy as sa

from objectives.metrics import Metric
from objectives.optimizers.table import OPTIMIZERS, entry_of
from storage.database import Database
from storage.errors import StorageError
from storage.studies import LOCK
from study.comparison.statistics import Interval, mean_interval
from study.records.progress import read_progress
from study.records.studies import RERUNS, Comparison, Definition, OurStudy, ours, read_studies, update
from study.records.trials import VERDICT, Trial, read_history
from study.search.reruns import results_of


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
        return entry_of(self.optimizer).passes / OPTIMIZERS["sgd"].passes

    def scores(self, metric: Metric) -> list[float]:
        return [run.record.figure(metric.on_test) for run in self.runs]


@dataclass(frozen=True)
class Verdict:
    name: str
    definition: Definition
    comparison: Comparison
    entries: list[Entry]
    trials_now: int  # the most that one of its searches has
    replaced: bool = False  # a search was deleted and made again

    @property
    def metric(self) -> Metric:
        """The one that the settings were chosen by."""
        return self.definition.judged_by

    @property
    def metrics(self) -> tuple[Metric, ...]:
        return self.definition.metrics

    @property
    def reference(self) -> str:
        return self.comparison.reference

    @property
    def tuned(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.tuned]

    @property
    def rivals(self) -> list[Entry]:
        return [entry for entry in self.tuned if entry.optimizer != self.reference]

    @property
    def is_stale(self) -> bool:
        return self.replaced or self.trials_now > self.comparison.budget

    @property
    def comparisons(self) -> int:
        return len(self.metrics) * (len(self.tuned) - 1)

    def level(self, entry: Entry, metric: Metric) -> Interval:
        return mean_interval(entry.scores(metric), 1, self._resolution(metric))

    def difference(self, entry: Entry, metric: Metric) -> Interval:
        """From the reference."""
        reference = next(other for other in self.tuned if other.optimizer == self.reference)
        return self._paired(entry, reference, metric, self.comparisons)

    @property
    def pairs(self) -> list[tuple[Entry, Entry]]:
        return list(combinations(self.tuned, 2))

    def between(self, entry: Entry, other: Entry, metric: Metric) -> Interval:
        """Corrected for all the pairs."""
        return self._paired(entry, other, metric, len(self.metrics) * len(self.pairs))

    def _paired(self, entry: Entry, other: Entry, metric: Metric, comparisons: int) -> Interval:
        paired = np.subtract(entry.scores(metric), other.scores(metric))
        return mean_interval(paired.tolist(), comparisons, self._resolution(metric))

    def curves(self, entry: Entry) -> np.ndarray:
        """The validation metric by seed and epoch; an epoch with no finite value counts as guessing."""
        guess, epochs = self.definition.guess, range(1, self.definition.epochs + 1)
        return np.array([[run.curve.get(epoch, guess) for epoch in epochs] for run in entry.runs])

    def _resolution(self, metric: Metric) -> float:
        return 1 / self.comparison.test_examples if metric.is_share else 0


def store_verdict(database: Database, holder: OurStudy, comparison: Comparison) -> Verdict:
    """It replaces any earlier one under the same name."""
    with database.writing(lock=LOCK) as connection:
        for study in ours(read_studies(connection), holder.short_name):
            if study.record.comparison:
                update(connection, study, comparison=None)
        update(connection, holder, comparison=comparison)
        verdict = read_verdict(connection, holder.short_name)
    if verdict is None:
        raise StorageError(f"reruns of {holder.short_name} were deleted while it was compared")
    return verdict


def compared_setting(connection: sa.Connection, search: OurStudy) -> dict[str, Any] | None:
    """What the last comparison chose for this search, unless the search has grown or been made again since."""
    for study in ours(read_studies(connection), search.short_name):
        comparison = study.record.comparison
        if comparison and comparison.budget >= search.record.budget.n_trials:
            choice = comparison.choices.get(search.definition.optimizer)
            return choice.tuned if choice and choice.is_from(search) else None
    return None


def read_verdict(connection: sa.Connection, name: str) -> Verdict | None:
    """The last comparison under this name that ran to its end, if its studies are all still there."""
    siblings = {study.name: study for study in ours(read_studies(connection), name)}
    holder = next((study for study in siblings.values() if study.record.comparison), None)
    if holder is None or (comparison := holder.record.comparison) is None:
        return None
    entries = []
    for optimizer, choice in comparison.choices.items():
        if (reruns := siblings.get(f"{name}-{optimizer}{RERUNS}")) is None:
            return None
        history = read_history(connection, reruns)
        for tuned, origin, settings in ((True, choice.origin, choice.tuned), (False, "default", choice.untuned)):
            if settings is not None:
                runs = results_of(history, reruns, VERDICT, settings, comparison.seeds)
                entries.append(Entry(optimizer, tuned, origin, settings, runs))
    if any(len(entry.runs) < comparison.seeds for entry in entries):
        return None
    entries.sort(key=lambda entry: not entry.tuned)
    searches = [s for s in siblings.values() if s.is_search and s.definition.optimizer in comparison.choices]
    trials_now = max((read_progress(connection, search).finished for search in searches), default=0)
    replaced = not all(comparison.choices[search.definition.optimizer].is_from(search) for search in searches)
    return Verdict(name, holder.definition, comparison, entries, trials_now, replaced)
