"""The few lines of PyTorch that build a tuned optimizer."""

from collections.abc import Mapping
from typing import Any

from objectives.optimizers.entry import milestones
from objectives.optimizers.schedules import timing_of
from objectives.spaces import BATCH_SIZE, is_of_the_task
from objectives.training import averaging
from study.records.studies import StudyRecord

_AVERAGE = f'''

def averaged(model):
    """Call its update_parameters(model) after every {averaging.EVERY}th step, and validate and keep this copy."""

    def move(average, weights, updates):
        share = {averaging.DECAY + 1} / (updates.item() + {averaging.DECAY + 1})
        moves = average.is_floating_point() and average.isfinite().all()
        return average.lerp(weights, share) if moves else weights

    return AveragedModel(model, avg_fn=move, use_buffers=True)
'''


def optimizer_code(record: StudyRecord, options: Mapping[str, Mapping[str, Any]]) -> str:
    """Whatever comes from the database goes in as a literal."""
    snippet, definition = record.optimizer.snippet, record.definition
    imports, constants = [snippet.imports], []
    for kind, values in options.items():
        of_task = {name: value for name, value in values.items() if is_of_the_task(name)}
        constants.append(f"{kind.upper()} = { {name: v for name, v in values.items() if name not in of_task}!r}")
        constants += [f"{kind.upper()}_TASK = {of_task!r}"] if of_task else []
    arguments, body = [snippet.arguments], [f"optimizer = {snippet.construction}"]
    if "MILESTONES" in snippet.after_epoch:
        constants.append(f"MILESTONES = {list(milestones(definition.epochs))}")
    if definition.optimizer_class:
        source = record.sources.optimizer or definition.optimizer_class
        hint = "  # your own file; mend this path to run it from elsewhere" if ".py:" in source else ""
        constants.append(f"CLASS = {source!r}{hint}")
    else:
        arguments.append("weight_decay=0.0")
    if any(map(timing_of, options.values())):
        imports.append("from objectives.optimizers.schedules import follow_schedule")
        size = options.get("chosen", options["best"]).get(BATCH_SIZE, definition.batch_size)
        constants.append(
            f"STEPS = {definition.epochs * (record.training_examples // size)}  # with batches of {size:d}"
        )
        arguments.insert(0 if definition.optimizer_class else 1, 'schedule="step", warmup=0.0')
        body.append("follow_schedule(optimizer, STEPS, schedule, warmup)")
    if definition.average:
        imports.insert(0, "from torch.optim.swa_utils import AveragedModel")
    batch = "a tuned size" if record.space and BATCH_SIZE in record.space.tuned else definition.batch_size
    first, given = ("model", "model") if snippet.takes_model else ("parameters", "model.parameters()")
    head, steps = "\n".join([*imports, "", *constants]), "\n    ".join(body)
    return f'''"""Tuned for {definition.epochs} epochs with batches of {batch}.

optimizer, end_epoch = build({given}, **{"CHOSEN" if "chosen" in options else "BEST"})

Call optimizer.step(closure) for each batch, and end_epoch() after each epoch.
"""

{head}


def build({", ".join([first, *arguments])}):
    {steps}
    return optimizer, {snippet.after_epoch}
{_AVERAGE if definition.average else ""}'''
