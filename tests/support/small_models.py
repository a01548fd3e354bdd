"""Small networks that reach real kernels, for tests of sessions and of the tuner."""

import numpy as np

import strop
from tests.support.tflite_writer import ModelWriter


def convolution_network(size=12, channels=8, outputs=16, quantized=False, free_axes=()):
    random = np.random.default_rng(size)
    network = strop.Network()
    shape, kernel = (1, size, size, channels), (outputs, 3, 3, channels)
    if quantized:
        x = network.input("image", shape, "int8", scale=0.05, free_axes=free_axes)
        weights = network.constant(random.integers(-127, 128, kernel).astype(np.int8), scale=0.01)
        bias = network.constant(random.integers(-99, 99, outputs).astype(np.int32), scale=0.0005)
        network.output(network.add("CONV_2D", x, weights, bias, scale=0.5))
    else:
        x = network.input("image", shape, free_axes=free_axes)
        weights, bias = (random.standard_normal(each).astype(np.float32) for each in (kernel, outputs))
        network.output(network.add("CONV_2D", x, weights, bias))
    return network


def images(count, shape=(1, 12, 12, 8)):
    return list(np.random.default_rng(count).standard_normal((count, *shape)).astype(np.float32))


def write_dense_model(path, width, rows=16):
    """A TFLite file with one dense layer. `rows=-1` is a free dimension."""
    model = ModelWriter()
    weights = np.random.default_rng(width).standard_normal((width, width)).astype(np.float32)
    x = model.input((rows, width), name="x")
    path.write_bytes(model.finish(model.op("FULLY_CONNECTED", x, weights, None, shape=(rows, width))))
    return path


def recurrent_network():
    """Its output is the sum of all its inputs so far."""
    network, identity = strop.Network(), np.eye(4, dtype=np.float32)
    x, state = network.input("x", (1, 4)), network.variable((1, 4))
    network.output(network.add("RNN", x, identity, identity, np.zeros(4, np.float32), state))
    return network
