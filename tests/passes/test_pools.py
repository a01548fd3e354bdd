import numpy as np
import pytest

from strop.ir.types import I32, TensorType
from strop.ops.builder import Builder
from strop.ops.interpreter import evaluate
from strop.ops.reduction import Pool
from strop.ops.window import Window
from strop.passes import simplify


@pytest.mark.parametrize("combine", ["max", "add"])
@pytest.mark.parametrize(
    ("size", "strides", "nodes"), [((9, 7), (1, 2), 2), ((3, 3), (2, 2), 1), ((20, 21), (20, 21), 1)]
)
def test_only_large_overlapping_windows_are_separated(combine, size, strides, nodes):
    b, x = Builder(), np.random.default_rng(0).integers(-99, 99, (2, 20, 21, 3)).astype(I32)
    graph = b.finish([b.add(Pool(combine, Window.valid(size, strides).same((20, 21))), b.input(TensorType.of(x)))])
    assert len(simplify(graph).nodes) == nodes
    np.testing.assert_array_equal(evaluate(simplify(graph), [x]), evaluate(graph, [x]))
