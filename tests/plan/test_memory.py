import itertools

import numpy as np
import pytest

from strop.plan.memory import plan_arena


@pytest.mark.parametrize("seed", range(30))
def test_tensors_alive_together_never_overlap(seed):
    rng = np.random.default_rng(seed)
    sizes = dict(enumerate(rng.integers(1, 5000, 40).tolist()))
    touched = [[key, max(key - 1, 0), max(key - int(rng.integers(1, 6)), 0)] for key in sizes]
    arena = plan_arena(sizes, touched, 64)
    last = {key: step for step, keys in enumerate(touched) for key in keys}
    for earlier, later in itertools.combinations(sizes, 2):
        if later <= last[earlier]:
            low, high = sorted((earlier, later), key=arena.offsets.get)
            assert arena.offsets[low] + sizes[low] <= arena.offsets[high]
    assert all(offset % 64 == 0 and offset + sizes[key] <= arena.size for key, offset in arena.offsets.items())
    assert arena.peak_live <= arena.size <= 1.2 * arena.peak_live
