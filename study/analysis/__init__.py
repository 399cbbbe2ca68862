"""Trials in, numbers out."""

from study.analysis.indices import Index, Sensitivity, sensitivity
from study.analysis.sample import TooFewTrialsError
from study.analysis.summary import Analysis, analyse

__all__ = ["Analysis", "Index", "Sensitivity", "TooFewTrialsError", "analyse", "sensitivity"]
