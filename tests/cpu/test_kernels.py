import os

import pytest

from strop.backends.cpu.kernels import FAMILIES
from strop.backends.cpu.target import runnable_targets
from tests.cpu.cases import CASES
from tests.cpu.conformance import check, check_open
from tests.cpu.standalone_cases import STANDALONE

SEEDS = int(os.environ.get("STROP_TEST_SEEDS", 4))
TARGETS = list(runnable_targets())


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("case", CASES)
def test_kernels_match_the_reference_and_stay_within_their_buffers(case, target):
    first = TARGETS.index(target) * (SEEDS + 1)
    for seed in range(first, first + SEEDS):
        assert check(case, target, seed)


def test_the_cases_reach_every_family():
    cases = (
        "block float32",
        "dense int8",
        "matmul float32",
        "pool int8",
        "attention float32",
        "rows float32",
        "packed float32",
        *(f"{name} {dtypes[0]}" for name, dtypes in STANDALONE.items()),
    )
    reached = set().union(*(check(case, TARGETS[0], seed) for case in cases for seed in range(2)))
    assert reached == {family.name for family in FAMILIES}


@pytest.mark.parametrize("case", CASES)
def test_one_compile_serves_every_size(case):
    targets = list(runnable_targets())
    for seed in range(SEEDS):
        check_open(case, targets[seed % len(targets)], seed)
