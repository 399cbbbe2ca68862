"""What users run: the commands, the workers and the analysis."""

from study.api import curves, load_checkpoint, objective, sampler, save_checkpoint, tune

__all__ = ["curves", "load_checkpoint", "objective", "sampler", "save_checkpoint", "tune"]
