import pytest
from threadpoolctl import threadpool_limits


@pytest.fixture(autouse=True)
def one_thread():
    """The matrices are small, and threads only get in one another's way."""
    with threadpool_limits(1):
        yield
