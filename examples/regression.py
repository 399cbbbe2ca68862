"""Regression from a table. This file writes one, from the diabetes study of Efron and others (2004) in scikit-learn.

python examples/regression.py diabetes.csv
python -m study.launch --config examples/regression.toml --dataset diabetes.csv
"""

import sys

from sklearn.datasets import load_diabetes
from sklearn.metrics import r2_score


def r2(outputs, targets):
    return r2_score(targets, outputs)


if __name__ == "__main__":
    load_diabetes(as_frame=True, scaled=False).frame.to_csv(sys.argv[1], index=False)
