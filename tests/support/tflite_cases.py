"""One-operator TFLite models, checked against LiteRT's reference kernels."""

from dataclasses import dataclass

import numpy as np

import strop
from tests.support.contract import assert_meets_contract
from tests.support.tflite_writer import ModelWriter, run_litert

HOST_BACKENDS = (["CpuRef"], ["CpuAcc", "CpuRef"])


@dataclass
class Fed:
    """An array that is an input of the model. A bare array is a constant."""

    array: np.ndarray
    quantization: tuple | None = None


@dataclass
class Stored(Fed):
    """A quantised constant."""


def noise(shape, dtype="float32", seed=0):
    """Normal floats, or integers over their type's range (a byte's for 32 bits and more)."""
    rng, dtype = np.random.default_rng([seed, *shape]), np.dtype(dtype)
    if dtype.kind == "f":
        return rng.standard_normal(shape).astype(dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    limits = np.iinfo(dtype if dtype.itemsize < 4 else np.int8)
    return rng.integers(limits.min, limits.max + 1, shape).astype(dtype)


def every(dtype):
    return np.arange(np.iinfo(dtype).min, np.iinfo(dtype).max + 1).astype(dtype)


def scaling(dtype, span=8.0, offset=0):
    """A quantisation that covers `span`; 8-bit types are `offset` steps off centre."""
    dtype = np.dtype(dtype)
    if dtype.kind == "f" or dtype.itemsize > 2:
        return None
    return (span / 65535, 0) if dtype == np.int16 else (span / 255, offset + 128 * (dtype == np.uint8))


def fed(shape, dtype="float32", span=8.0, offset=3, seed=0):
    return Fed(noise(shape, dtype, seed), scaling(dtype, span, offset))


def one_operator(operator, *operands, outputs=None, **keywords):
    """The model's bytes and its inputs. `outputs` lists (type, quantisation) where there are several."""
    model, tensors = ModelWriter(), []
    for x in operands:
        if isinstance(x, Stored):
            tensors.append(model.constant(x.array, x.quantization))
        elif isinstance(x, Fed):
            tensors.append(model.input(x.array.shape, x.array.dtype, x.quantization))
        else:
            tensors.append(None if x is None else model.constant(x))
    if outputs:
        results = model.op(operator, *tensors, outputs=[model.tensor((), *kind) for kind in outputs], **keywords)
    else:
        results = [model.op(operator, *tensors, **keywords)]
    return model.finish(*results), [x.array for x in operands if type(x) is Fed]


def assert_gives(data, inputs, expected):
    for backends in HOST_BACKENDS:
        with strop.Session(data, backends, threads=1) as session:
            assert_meets_contract(session.run(inputs), expected)


def assert_like_litert(data, inputs):
    """Returns LiteRT's outputs."""
    expected = run_litert(data, inputs)
    assert_gives(data, inputs, expected)
    return expected


def check(operator, *operands, **keywords):
    return assert_like_litert(*one_operator(operator, *operands, **keywords))
