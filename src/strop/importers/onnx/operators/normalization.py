"""Normalisation layers. Those that the standard defines as functions are here if its formula loses precision."""

import math
from collections.abc import Sequence
from dataclasses import replace

from strop.errors import Unsupported
from strop.importers.onnx.node_builder import NodeBuilder
from strop.importers.onnx.operators.casts import converted
from strop.importers.onnx.registry import lowers
from strop.importers.onnx.tensors import stored_type
from strop.ir.graph import Value
from strop.ops.arithmetic import Abs, Add, Div, Equal, Mul, Select, Sub
from strop.ops.base import normalized_axis
from strop.ops.functions import Pow, Rsqrt, Sqrt
from strop.ops.movement import Reshape
from strop.ops.normalization import Norm, finite_mean
from strop.ops.recipes.statistics import mean, reduce
from strop.ops.reduction import Pool
from strop.ops.window import Window


def _moments(b: NodeBuilder, x: Value, axes: Sequence[int]) -> tuple[Value, Value, Value]:
    """The mean, the deviations from it and the variance."""
    centre = finite_mean(b, x, tuple(sorted(axes)))
    deviations = b.add(Sub(), x, centre)
    return centre, deviations, mean(b, b.add(Mul(), deviations, deviations), axes)


def _inverse_root(b: NodeBuilder, variance: Value, epsilon: float) -> Value:
    return b.add(Rsqrt(), b.add(Add(), variance, epsilon))


def _per_channel(b: NodeBuilder, parameter: Value, x: Value) -> Value:
    return b.reshape(b.cast(parameter, x.dtype), parameter.shape + (1,) * (x.rank - 1 - parameter.rank))


def _affine(b: NodeBuilder, x: Value, scale: Value, bias: Value | None) -> Value:
    scaled = b.add(Mul(), b.cast(x, scale.dtype), scale)
    return b.add(Add(), scaled, bias) if bias else scaled


@lowers("BatchNormalization")
def batch_normalization(
    b: NodeBuilder,
    x: Value,
    *parameters: Value,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
) -> list[Value]:
    """Without `spatial` the parameters have more axes, which is all that it changes for inference."""
    scale, bias, centre, variance = (_per_channel(b, parameter, x) for parameter in parameters)
    running = []
    if training_mode:
        new_centre, _, new_variance = _moments(b, x, [0, *range(2, x.rank)])
        for old, new in ((parameters[2], new_centre), (parameters[3], new_variance)):
            step = b.add(Mul(), b.cast(b.reshape(new, old.shape), old.dtype), 1 - momentum)
            running.append(b.add(Add(), b.add(Mul(), old, momentum), step))
        centre, variance = new_centre, new_variance
    elif len(b.operation.outputs) > 1:
        raise Unsupported("it has the outputs of training; export the model for inference")
    factor = b.add(Mul(), scale, _inverse_root(b, variance, epsilon))
    return [_affine(b, x, factor, b.add(Sub(), bias, b.add(Mul(), centre, factor))), *running]


@lowers("InstanceNormalization")
def instance_normalization(b: NodeBuilder, x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    shape, source = x.shape, x.producer.inputs[0] if x.producer and isinstance(x.producer.op, Reshape) else x
    if x.type.size != 0 and source.rank > x.rank and source.shape[0] == shape[0] and source.shape[1] % shape[1] == 0:
        # PyTorch writes group normalisation so. With the spatial axes kept apart, it needs no transpose.
        x = b.reshape(source, (*shape[:2], -1, *source.shape[2:]))
    _, deviations, variance = _moments(b, x, range(2, x.rank))
    factor = b.add(Mul(), _inverse_root(b, variance, epsilon), _per_channel(b, scale, x))
    return b.reshape(_affine(b, deviations, factor, _per_channel(b, bias, x)), shape)


@lowers("GroupNormalization")
def group_normalization(
    b: NodeBuilder, x: Value, scale: Value, bias: Value, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Value:
    """Opset 18 has a scale and a bias for each group; later ones, for each channel."""
    grouped = b.reshape(x, (x.shape[0], num_groups, x.shape[1] // num_groups, *x.shape[2:]))
    _, deviations, variance = _moments(b, grouped, range(2, grouped.rank))
    scale, bias = (_per_channel(b, b.reshape(v, (num_groups, -1)), grouped) for v in (scale, bias))
    return b.reshape(_affine(b, b.add(Mul(), deviations, _inverse_root(b, variance, epsilon)), scale, bias), x.shape)


@lowers("LayerNormalization", typed_as=(1, None, None))
def layer_normalization(
    b: NodeBuilder,
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Value]:
    y, centre, factor = _normalized(b, x, axis, epsilon, centred=True)
    return [_affine(b, y, scale, bias), *(converted(b, v, stored_type(stash_type)) for v in (centre, factor))]


def _normalized(b: NodeBuilder, x: Value, axis: int, epsilon: float, centred: bool) -> tuple[Value, Value, Value]:
    """`x` normalised over `axis` and the axes after it, with the mean and the inverse deviation."""
    axis = normalized_axis(axis, x.rank)
    rows, op = b.reshape(x, (*x.shape[:axis], math.prod(x.shape[axis:]))), Norm(axis, epsilon, centred)
    centre, kept = op.mean(b, rows), x.shape[:axis] + (1,) * (x.rank - axis)
    factor = op.factor(b, b.add(Sub(), rows, centre) if centred else rows)
    return b.reshape(b.add(op, rows), x.shape), b.reshape(centre, kept), b.reshape(factor, kept)


@lowers("RMSNormalization", "SimplifiedLayerNormalization", typed_as=(1, None))
def rms_normalization(
    b: NodeBuilder, x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> list[Value]:
    y, _, factor = _normalized(b, x, axis, epsilon, centred=False)
    return [_affine(b, y, scale, None), converted(b, factor, stored_type(stash_type))]


@lowers("MeanVarianceNormalization")
def mean_variance_normalization(
    b: NodeBuilder, x: Value, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9
) -> Value:
    epsilon = epsilon if b.opset >= 29 else 1e-37  # ONNX Runtime has none, and this only keeps a constant input finite
    _, deviations, variance = _moments(b, x, sorted({normalized_axis(axis, x.rank) for axis in axes or range(x.rank)}))
    return b.add(Div(), deviations, b.add(Add(), b.add(Sqrt(), variance), epsilon))


@lowers("LpNormalization")
def lp_normalization(b: NodeBuilder, x: Value, *, axis: int = -1, p: int = 2) -> Value:
    squared = b.choose("p", p, {1: False, 2: True})
    total = reduce(b, "add", b.add(Mul(), x, x) if squared else b.add(Abs(), x), [axis])
    norm = b.add(Sqrt(), total) if squared else total
    return b.add(Select(), b.add(Equal(), norm, 0), 0, b.add(Div(), x, norm))


@lowers("LRN")
def local_response(
    b: NodeBuilder, x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    if x.type.size == 0:
        return x
    last = b.transpose(x, (0, *range(2, x.rank), 1))
    window = replace(Window.valid((size,)), pads=(((size - 1) // 2, size // 2),))
    sums = b.add(Pool("add", window), b.reshape(b.add(Mul(), last, last), (-1, x.shape[1], 1)))
    base = b.add(Add(), b.add(Mul(), b.reshape(sums, last.shape), alpha / size), bias)
    return b.transpose(b.add(Mul(), last, b.add(Pow(), base, -beta)), (0, x.rank - 1, *range(1, x.rank - 1)))
