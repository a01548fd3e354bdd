"""The networks of the golden files, and one whose layer names are hostile."""

import numpy as np

import strop

NINES = np.full((1, 1, 4, 4), 9, np.float32)
RAMP = np.arange(16, dtype=np.float32).reshape(1, 4, 4, 1) / 4
HOSTILE = '</script><img src=x onerror=alert(1)>"[red]\\é層\x1b[2J\n'


def chain(*names, free_axes=()):
    network = strop.Network()
    x = network.input("input", NINES.shape, free_axes=free_axes)
    for name in names:
        x = network.add("SQRT", x, name=name)
    network.output(x, "output")
    return network


def sqrt():
    return chain("normalization")


def multi(pool="pool"):
    network, random = strop.Network(), np.random.default_rng(0)
    x = network.input("input", RAMP.shape)
    weights = random.standard_normal((2, 3, 3, 1), np.float32)
    conv = network.add("CONV_2D", x, weights, [0.5, -0.5], padding="SAME", name="conv")
    x = network.add("ADD", network.add("RELU", conv, name="relu"), conv, name="add")
    x = network.add("MAX_POOL_2D", x, filter_width=2, filter_height=2, stride_w=2, stride_h=2, name=pool)
    x = network.add("FULLY_CONNECTED", x, random.standard_normal((3, 8), np.float32), name="fc")
    network.output(network.add("SOFTMAX", x, beta=1.0, name="softmax"), "output")
    return network


def with_fallback():
    """No generated kernel draws classes, so CpuAcc leaves the second layer to CpuRef."""
    network = strop.Network()
    x = network.add("SQRT", network.input("input", (64, 512)), name="root")
    network.output(network.add("MULTINOMIAL", x, 100, dtype="int64", name="best"))
    return network
