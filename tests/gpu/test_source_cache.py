"""A kernel whose source comes from the cache is the kernel that would have been written."""

import itertools
from dataclasses import replace

import pytest

from strop.artifact.schedule import choose_default
from strop.backends.gpu.lowering import lower
from tests.gpu.cases import build
from tests.gpu.conformance import random_chooser
from tests.gpu.test_devices import Cache
from tests.gpu.test_families import H100

CASES = ("grouped-uint8", "two_layers", "expanded-float", "viewed", "looked_up_stem", "softmax")


def kernels(seed, target, algorithm, precision, cache=None):
    """All that reaches the driver."""
    graph, _ = build(*CASES, seed=seed)
    tensors = [*graph.inputs, *(node.output for node in graph.nodes)]
    choose = random_chooser(0, algorithm) if algorithm else choose_default
    kept = [node.output for node in graph.nodes if node.op.name == "Conv"] if precision == "mixed" else []
    sources = lower(graph, target, choose, precision != "float32", kept, cache).sources

    def described(source):
        arguments = [value in tensors and tensors.index(value) for value in source.arguments]
        return source.text, source.blocks, arguments, source.constants and source.packed_constants().tobytes()

    return list(map(described, sources))


def test_one_cache_serves_other_weights_devices_schedules_and_precisions(monkeypatch):
    variants = [
        (0, H100, None, "float32"),
        (1, H100, None, "float32"),
        (0, replace(H100, capability=87), None, "float32"),
        (0, H100, "local", "float32"),
        (0, H100, None, "fp16"),
        (0, H100, None, "mixed"),
    ]
    cache, expected = Cache(), [kernels(*variant) for variant in variants]
    assert all(one != other for one, other in itertools.combinations(expected, 2))
    assert [kernels(*variant, cache) for variant in variants] == expected
    monkeypatch.setattr(Cache, "put", lambda *_: pytest.fail("written again"))
    assert [kernels(*variant, cache) for variant in variants] == expected


def test_packed_weights_stay_out_of_the_cache():
    cache = Cache()
    (source,) = lower(build("dense-float")[0], H100, choose_default, cache=cache).sources
    assert 0 < sum(map(len, cache.values())) < source.packed_constants().nbytes / 2


def test_layers_of_one_shape_are_written_once():
    cache = Cache()
    first, second = lower(build("dense-float", "dense-float")[0], H100, choose_default, cache=cache).sources
    assert first.text == second.text
    assert (first.packed_constants() != second.packed_constants()).any()
    assert len(cache) == 2  # the ranking of schedules, and the source
