"""What one partition hands to the next."""

import numpy as np
import pytest

import strop

PLUGIN = """
from strop.plugin import StandIn, Stepwise

class Strided(Stepwise):
    def run_timed(self, inputs):
        return [inputs[0].T], [(0, 0)]

class BACKEND:
    name, identity, protocol_version = "Strided", "NumPy", 1

    def __init__(self, options):
        pass

    def declines(self, node):
        return None if isinstance(node.op, StandIn) else "it only transposes"

    def compile(self, graph, choose):
        return Strided(self.name, graph, None)
"""


@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.parametrize("across_regions", [False, True])
def test_a_plug_in_may_return_a_strided_array(tmp_path, across_regions, timed):
    (tmp_path / "strided_backend.py").write_text(PLUGIN)
    network, x = strop.Network(), np.arange(6, dtype=np.float32).reshape(2, 3)
    (y,) = network.stand_in("Flip", [network.input("x", (2, 3))], [((3, 2), "float32")])
    if across_regions:
        y = network.add("RESHAPE", y, network.input("shape", (2,), "int32"), shape=(3, 2))
    network.output(network.add("NEG", y))
    with strop.Session(network, ["Strided", "CpuAcc"], plugins=tmp_path) as session:
        session.profiler.enabled = timed
        np.testing.assert_array_equal(session.run([x, np.int32([3, 2])][: 1 + across_regions]), [-x.T])
