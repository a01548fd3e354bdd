"""Finds the GPU devices that tests need."""

import pytest

from strop.backends.gpu.devices import survey


def first_device(driver):
    """The address of the driver's first device. Without one, the test is skipped."""
    if not (found := survey(driver)).devices:
        pytest.skip(f"{driver}: {found.missing}")
    return f"{driver}:0"
