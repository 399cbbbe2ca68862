"""What users run: the commands, the workers and the analysis."""

from study.api import tune

__all__ = ["tune"]
