import numpy as np
import pytest
from scipy.optimize import approx_fprime

from objectives.spaces import Choices, Range
from study.analysis.axes import Axis
from study.analysis.surrogate.kernel import Kernel, bases_at, misfit, node_basis

AXES = [Axis("x", Range(0, 1, log=False)), Axis("n", Range(2, 16, integer=True)), Axis("kind", Choices(tuple("abc")))]


@pytest.mark.parametrize("axis", AXES)
def test_the_basis_is_orthonormal_with_mean_zero(axis):
    functions = np.c_[np.ones(len(axis.nodes)), node_basis(axis)]
    assert functions.T * axis.weights @ functions == pytest.approx(np.eye(functions.shape[1]), abs=1e-6)


def test_the_gradient_matches_finite_differences():
    rng = np.random.default_rng(0)
    data = bases_at(AXES, rng.random((30, 3))), rng.normal(size=(30, 2)), (np.arange(30) > 18).astype(float)
    logs = rng.normal(-0.5, 0.5, size=15)
    numerical = approx_fprime(logs, lambda moved: misfit(Kernel(AXES, moved), *data)[0], 1e-6)
    assert misfit(Kernel(AXES, logs), *data)[1] == pytest.approx(numerical, abs=1e-4)
