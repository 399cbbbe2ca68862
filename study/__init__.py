"""What users run: the commands, the workers and the analysis."""

from study.api import objective, tune

__all__ = ["objective", "tune"]
