import numpy as np

from strop.backends.cpu.backend import CpuAcc
from strop.ir.types import F32, TensorType
from strop.kernel.fusion import fuse
from strop.ops.arithmetic import Add, Clamp, Mul
from strop.ops.builder import Builder, constant
from strop.ops.contraction import Conv
from strop.ops.functions import Sigmoid
from strop.ops.window import Window
from strop.plan.backend import Options


def conv(b, x, outputs, size=1, groups=1):
    weights = constant(np.ones((outputs, size, size, x.shape[3] // groups), F32))
    return b.add(Conv(Window.valid((size, size)).same(x.shape[1:3]), groups), x, weights)


def start():
    b = Builder()
    return b, b.input(TensorType(F32, (1, 8, 8, 4)))


def names(groups):
    return [[node.op.name for node in group.nodes] for group in groups]


def test_an_activation_that_reads_its_input_twice_and_a_residual_join_the_convolution():
    b, x = start()
    y = conv(b, x, 4)
    graph = b.finish([b.add(Add(), b.add(Mul(), y, b.add(Sigmoid(), y)), x)])
    assert names(fuse(graph).groups) == [["Conv", "Sigmoid", "Mul", "Add"]]


def test_a_tensor_that_is_an_output_is_stored():
    b, x = start()
    y = conv(b, x, 4)
    assert names(fuse(b.finish([y, b.add(Clamp(0, 6), y)])).groups) == [["Conv"], ["Clamp"]]


def test_a_reshape_needs_no_kernel():
    b, x = start()
    y = conv(b, x, 4)
    graph = b.finish([b.reshape(y, (-1,))])
    fusion = fuse(graph)
    assert names(fusion.groups) == [["Conv"]] and fusion.stored(graph.outputs[0]) is y


def test_an_inverted_residual_block_is_one_kernel_unless_its_middle_is_needed():
    b, x = start()
    middle = conv(b, conv(b, x, 24), 24, 3, 24)
    y = b.add(Add(), conv(b, middle, 4), x)
    for outputs, expected in (([y], [("block", 3)]), ([y, middle], [("block", 2), ("conv", 1)])):
        _, kernels = CpuAcc(Options(1)).kernels(b.finish(outputs))
        assert [(kernel.name, len(kernel.groups)) for kernel in kernels] == expected
