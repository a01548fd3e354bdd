"""A model that plans more memory than the process may have is refused before it allocates."""

import numpy as np
import onnx
import pytest

import strop

SQUARE = onnx.parser.parse_model("""
<ir_version: 9, opset_import: ["": 18]>
graph (float[n, 1] x) => (float[n, n] y) {
    row = Transpose(x)
    y = Add(x, row)
}
""").SerializeToString()


@pytest.mark.parametrize("backend", ["CpuAcc", "CpuRef"])
def test_the_limit_holds_for_each_size_and_the_session_goes_on(backend):
    session = strop.Session(SQUARE, backend, memory_limit=50 * 10**6)
    with pytest.raises(strop.Error, match=r"(400|381).* MB.* (50|48).* MB"):
        session.run(np.ones((10_000, 1), np.float32))
    np.testing.assert_array_equal(session.run(np.ones((3, 1), np.float32))[0], np.full((3, 3), 2))


def test_fixed_shapes_are_refused_at_once(tmp_path):
    with pytest.raises(strop.Error, match="memory_limit"):
        strop.Session(SQUARE, shapes=[(10_000, 1)], memory_limit=10**6)
    strop.compile(SQUARE, tmp_path / "square.strop", shapes=[(10_000, 1)])
    with pytest.raises(strop.Error, match="memory_limit"):
        strop.load(tmp_path / "square.strop", memory_limit=10**6)


@pytest.mark.parametrize("limit", [0, -1, "1 GB"])
def test_a_limit_is_a_number_of_bytes(limit):
    with pytest.raises(strop.Error, match="memory_limit"):
        strop.Session(SQUARE, memory_limit=limit)
