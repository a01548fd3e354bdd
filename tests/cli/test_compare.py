from pathlib import Path

import pytest

from tests.support.tflite_writer import ModelWriter

FAULTY = """
from strop.plugin import Stepwise

class BACKEND:
    name, identity, protocol_version = "Faulty", "", 1

    def __init__(self, options):
        pass

    def declines(self, node):
        return None

    def compile(self, graph, choose):
        def compute(node, inputs):
            fused = node.inputs[0] not in graph.outputs
            return [node.op.evaluate(*inputs) + (node.layers[0].name == "second" and {condition})]

        return Stepwise(self.name, graph, compute)
"""


@pytest.fixture
def chain(strop):
    def write(condition="True", dtype="float32"):
        model = ModelWriter()
        x = model.input((1, 4), dtype)
        for operator, name in (("ABS", "first"), ("SQUARE", "second"), ("NEG", "third")):
            x = model.op(operator, x, name=name)
        Path("chain.tflite").write_bytes(model.finish(x))
        Path("faulty_backend.py").write_text(FAULTY.format(condition=condition))

    return write


def test_backends_that_agree(strop):
    finished = strop("compare pair.tflite --enable-fast-math")
    assert finished.status == 0
    assert "Comparing CpuAcc,CpuRef (fast math) with CpuRef" in finished.out
    assert "difference  ok  identical" in finished.out


def test_the_first_layer_that_diverges(strop, chain):
    chain()
    finished = strop("compare chain.tflite -b . -c Faulty -d x.txt")
    assert "1 of 1 output(s) differ" in finished.refusal
    assert "third  FAILS  4 of 4 values differ, by up to 1 (0.062 of the largest magnitude)" in finished.out
    assert "First layer that diverges: second (SQUARE)" in finished.out
    assert strop("compare chain.tflite -b . -c Faulty -d x.txt --tolerance 0.07").status == 0
    assert strop("compare chain.tflite -b . -c Faulty -B Faulty").status == 0


def test_a_fault_that_only_fusion_shows(strop, chain):
    chain("fused")
    out = strop("compare chain.tflite -b . -c Faulty").out
    assert "First layer that diverges: second (SQUARE)" in out
    assert "only when fused" in out


def test_integers_must_be_equal(strop, chain):
    chain(dtype="int32")
    assert "by up to 1 step" in strop("compare chain.tflite -b . -c Faulty --tolerance 1").out
    assert strop("compare chain.tflite -b . -c Faulty --integer-tolerance 1").status == 0


def test_tuned_against_untuned(strop):
    strop("tune neg.tflite --level rapid --budget 2")
    finished = strop("compare neg.tflite --tuning-path neg.tuning.json -B CpuAcc")
    assert (finished.status, finished.out.splitlines()[0]) == (0, "Comparing CpuAcc,CpuRef (tuned) with CpuAcc")


@pytest.mark.parametrize("name", ["", "twin"])
def test_tensors_without_names_of_their_own(strop, name):
    Path("faulty_backend.py").write_text(
        FAULTY.format(condition="True").replace('name == "second"', 'operator == "NEG"')
    )
    model = ModelWriter()
    y = model.op("NEG", model.op("SQUARE", model.op("ABS", model.input((1, 4)))))
    for tensor in model.graph.tensors:
        tensor.name = name
    Path("chain.tflite").write_bytes(model.finish(y))
    assert f"diverges: {name or 'NEG:2'} (NEG)" in strop("compare chain.tflite -b . -c Faulty").out
    assert strop("run chain.tflite -c CpuRef -p").out.count("layerGuid") == 4
