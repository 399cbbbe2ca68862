"""Trials in, numbers out."""

from study.analysis.indices import Index, Sensitivity, sensitivity
from study.analysis.reading import each_objective
from study.analysis.sample import TooFewTrialsError
from study.analysis.summary import Analysis, analyse
from study.records.studies import Expected

__all__ = [
    "Analysis",
    "Expected",
    "Index",
    "Sensitivity",
    "TooFewTrialsError",
    "analyse",
    "each_objective",
    "sensitivity",
]
