"""Programs that some tests need."""

import os

import pytest


def missing(reason):
    """Skip for want of a program; CI installs them all, so there it is a failure."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
