"""The folder of one retrained setting: each seed's weights, and their figures."""

import math
from pathlib import Path
from typing import Any

from objectives.metrics import Metric
from storage import blobs
from storage.database import Database
from study.comparison.statistics import Interval, mean_interval
from study.exporting.folder import write_index
from study.records.studies import OurStudy
from study.records.trials import RETRAIN, read_history
from study.search.reruns import results_of

RESULTS = "results.json"


def write_retrained(
    database: Database, study: OurStudy, setting: dict[str, Any], seeds: int, folder: Path
) -> dict[Metric, Interval]:
    """Returns the test figures."""
    with database.reading() as connection:
        runs = results_of(read_history(connection, study), study, RETRAIN, setting, seeds)
    tested = {metric: [run.record.figure(metric.on_test) for run in runs] for metric in study.definition.metrics}
    figures = {m: mean_interval(values) if seeds > 1 else Interval(values[0], math.inf) for m, values in tested.items()}
    names = [f"seed-{seed}.safetensors" for seed in range(seeds)]
    kept = ("best_epoch", "diverged", *(key for m in study.definition.metrics for key in (m.on_validation, m.on_test)))
    about = {
        "study": study.name,
        "uid": study.uid,
        "hyperparameters": setting,
        "test": {
            m.name: {"mean": f.mean, "half_width": f.half_width if seeds > 1 else None} for m, f in figures.items()
        },
        "runs": [
            {"weights": name if run.record.best_epoch else None, **{key: run.record.figure(key) for key in kept}}
            for name, run in zip(names, runs, strict=True)
        ],
        "definition": study.definition.attributes(),
        "inputs": study.record.inputs.attributes(),
    }
    write_index(folder / RESULTS, about)
    for earlier in folder.glob("seed-*.safetensors"):
        earlier.unlink()
    for name, run in zip(names, runs, strict=True):
        with database.reading() as connection:
            if weights := blobs.read(connection, study, blobs.FINAL_WEIGHTS, run.number):
                (folder / name).write_bytes(weights)
    return figures
