"""The few lines of PyTorch that build a tuned optimizer."""

from collections.abc import Mapping
from typing import Any

from objectives.optimizers.entry import milestones
from study.records.studies import StudyRecord


def optimizer_code(record: StudyRecord, options: Mapping[str, Mapping[str, Any]]) -> str:
    """Whatever comes from the database goes in as a literal."""
    snippet, definition = record.optimizer.snippet, record.definition
    constants = [f"{kind.upper()} = {dict(values)!r}" for kind, values in options.items()]
    if "MILESTONES" in snippet.after_epoch:
        constants.append(f"MILESTONES = {list(milestones(definition.epochs))}")
    listed = "\n".join(constants)
    return f'''"""Tuned for {definition.epochs} epochs with batches of {definition.batch_size}.

optimizer, end_epoch = build(model.parameters(), **BEST)

Call optimizer.step(closure) for each batch, and end_epoch() after each epoch.
"""

{snippet.imports}

{listed}


def build(parameters, {snippet.arguments}, weight_decay=0.0):
    optimizer = {snippet.construction}
    return optimizer, {snippet.after_epoch}
'''
