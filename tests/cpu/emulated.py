"""What runs inside the AArch64 Python: python -m tests.cpu.emulated TARGET [MODEL...]."""

import sys

import numpy as np

import strop
from strop.backends.cpu.target import runnable_targets
from tests.cpu.cases import CASES
from tests.cpu.conformance import check
from tests.support.contract import assert_meets_contract, random_array

if __name__ == "__main__":
    target, *models = sys.argv[1:]
    assert next(iter(runnable_targets())) == target, runnable_targets()
    for seed, case in enumerate(CASES, len(target)):
        if target == "neon" or "8" in case:  # the targets differ only in their integer products
            check(case, target, seed)
    for model in models:
        session = strop.Session(model, ["CpuAcc"], threads=2, cache=False)
        inputs = [random_array(np.random.default_rng(0), info.dtype, info.shape) for info in session.inputs]
        assert_meets_contract(session.run(inputs), strop.Session(model, ["CpuRef"]).run(inputs))
    print(f"{target}: {len(models)} models match")
