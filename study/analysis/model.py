"""All that is fitted to a study's trials. Confirming trials have no part in it, since they must not choose."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, cached_property

import numpy as np
import optuna
from threadpoolctl import ThreadpoolController

from study.analysis.reading import read_sample
from study.analysis.sample import Sample
from study.analysis.surrogate.detection import Detection, detect, stands_out
from study.analysis.surrogate.endings import infer_ends
from study.analysis.surrogate.hazards import Hazards
from study.analysis.surrogate.warped import Surrogate

HALVES = 8
CAP_DEVIATIONS = 5  # between seeds: a cap any nearer the floor would cut into the noise, and the safe limit
NOISELESS = 0.1  # of the scores' standard deviation
PLAIN_TO_SEE = 0.75  # an R² on left-out trials that noise does not reach, though the kernel was fitted to them


@contextmanager
def one_thread() -> Iterator[None]:
    """The matrices are small, and the rounding must not depend on the machine's cores."""
    with _libraries().limit(limits=1, user_api="blas"):
        yield


_libraries = cache(ThreadpoolController)


class Model:
    def __init__(self, sample: Sample) -> None:
        self.sample, self.ends = sample, infer_ends(sample)
        choosing = np.flatnonzero(~sample.confirming)
        self.failures_count = stands_out(sample, choosing, sample.failed[choosing].astype(float)).anything
        if self.failures_count:
            self.ends[sample.failed] = np.nanmax(self.ends)
        self.rows = np.flatnonzero(np.isfinite(self.ends[:, 0]) & ~sample.confirming)
        rows = self.rows
        self.surrogate = Surrogate.fit(sample.axes, sample.positions[rows], self.ends[rows], sample.searched[rows])
        self.hazards = Hazards(sample)

    @cached_property
    def floor_noise(self) -> float:
        """The scores' deviation between seeds among the good trials that ran to the end. It is larger elsewhere."""
        process, known = self.surrogate.process, np.flatnonzero(~self.sample.stopped[self.rows])
        good = known[np.argsort(process.left_out[known], kind="stable")[: max(self.sample.least, len(known) // 4)]]
        scatter = min(float(np.sqrt(np.mean((process.values[:, 0] - process.left_out)[good] ** 2))), process.noise())
        low, high = self.surrogate.warp.back(np.median(process.values[good, 0]) + np.array([-scatter, scatter]))
        return float(high - low) / 2

    @cached_property
    def of_the_good(self) -> Surrogate:
        """For finding the best setting. Any score worse than typical counts as typical, so that a cliff beside the
        best settings does not drag them down with it. Without noise there is nothing to blur the cliff."""
        sample, rows, warp = self.sample, self.rows, self.surrogate.warp
        if self.surrogate.process.noise() < NOISELESS * self.surrogate.process.spread:
            return self.surrogate
        capped = np.minimum(self.ends[rows], warp.origin + max(warp.unit, CAP_DEVIATIONS * self.floor_noise))
        return Surrogate.fit(sample.axes, sample.positions[rows], capped, sample.searched[rows])

    @cached_property
    def explained(self) -> float:
        """R² on left-out trials whose end is known; of the survey if there is one, since searched trials lie close."""
        known = ~self.sample.stopped[self.rows]
        even = known & ~self.sample.searched[self.rows]
        judged = even if even.sum() >= self.sample.least else known
        ends = self.surrogate.process.values[judged, 0]
        misses = ends - self.surrogate.process.left_out[judged]
        return max(0.0, 1 - float(np.mean(misses**2) / ends.var())) if ends.var() else 0.0

    @cached_property
    def detection(self) -> Detection:
        found = detect(self.sample, self.ends)
        plain = not self.sample.stopped.any() and self.sample.is_ample and self.explained > PLAIN_TO_SEE
        return Detection(found.anything or plain, found.names)

    @cached_property
    def halves(self) -> list[Surrogate]:
        """The surrogate, refitted to random halves of the trials, whose ends are inferred afresh.

        Their distance from the whole estimates its standard error, even where the surrogate's own assumptions fail:
        the delete-half jackknife (Shao and Wu, "A General Theory for Jackknife Variance Estimation", 1989).
        """
        rng = np.random.default_rng(0)
        return [self._refitted_to(rows) for _ in range(HALVES // 2) for rows in self._split(rng)]

    def _split(self, rng: np.random.Generator) -> list[np.ndarray]:
        """Each half gets half of the trials that ran to the end."""
        shuffled = rng.permutation(self.rows)
        shuffled = shuffled[np.argsort(self.sample.stopped[shuffled], kind="stable")]
        return [np.sort(shuffled[first::2]) for first in range(2)]

    def _refitted_to(self, rows: np.ndarray) -> Surrogate:
        half, ends = self.sample.only(rows), self.ends[rows]
        if half.stopped.any():
            afresh = infer_ends(half)
            ends = np.where(np.isfinite(afresh), afresh, ends)
        return self.surrogate.refitted_to(half.positions, ends, half.searched)


def survey_values(study: optuna.Study) -> list[float]:
    """Of every survey trial. Those that ran to the end are no fair sample, so the others get a draw of their end."""
    sample = read_sample(study)
    with one_thread():
        ends = infer_ends(sample)[~sample.searched, 0]
    # The best of many draws would be the most hopeful one, so none may beat what some trial has reached.
    return sample.scale.value(np.maximum(ends[np.isfinite(ends)], np.nanmin(sample.scores))).tolist()
