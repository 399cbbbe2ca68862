"""Wrote format-1.sqlite.gz and format-1.json. It runs in a checkout of e8ec5bc, given this folder as its argument."""

import gzip
import json
import os
import signal
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import optuna

from objectives.training.run import Run
from study import compare, launch

HERE, WORK = Path(sys.argv[1]), Path(tempfile.mkdtemp())
TASK = ["--epochs", "4", "--batch-size", "128", "--workers", "1", "--compile", "off", "--precision", "float64"]
OWN = [*TASK, "--name", "own", "--model", f"{HERE}/own.py:build", "--n-trials", "2", "--survey", "2", "--pack", "2"]
OPTIMIZERS = ("sgd-sa", "sgd-g2", "momentum", "adam")
record = Run.record


def run(command, database, *flags):
    if not (child := os.fork()):
        command.main(["--storage", f"sqlite:///{WORK}/{database}", *flags])
    os.waitpid(child, 0)


def record_and_interrupt(self, *arguments):
    record(self, *arguments)
    if self.epoch == 2:
        os.kill(os.getppid(), signal.SIGTERM)
        os.kill(os.getpid(), signal.SIGTERM)


run(launch, "kept.db", *TASK, "--name", "done", "--width", "8", "--n-trials", "20", "--survey", "14")
run(compare, "kept.db", "--optimizer", "sgd-sa,sgd", "--seeds", "2", "--top", "1", "--selection-seeds", "1")
run(launch, "whole.db", *OWN, "--optimizer", ",".join(OPTIMIZERS))
Run.record = record_and_interrupt
for optimizer in OPTIMIZERS:
    run(launch, "kept.db", *OWN, "--optimizer", optimizer)

studies = {
    name: optuna.load_study(study_name=f"own-{name}", storage=f"sqlite:///{WORK}/whole.db") for name in OPTIMIZERS
}
undisturbed = {name: [trial.user_attrs["curves"] for trial in study.trials] for name, study in studies.items()}
(HERE / "format-1.json").write_text(json.dumps(undisturbed) + "\n")
with closing(sqlite3.connect(WORK / "kept.db")) as connection:
    connection.execute(f"VACUUM INTO '{WORK}/small.db'")
(HERE / "format-1.sqlite.gz").write_bytes(gzip.compress((WORK / "small.db").read_bytes(), mtime=0))
