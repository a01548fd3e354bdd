"""`.armnn` files: Arm NN 20.08's golden ones, and the later layout, written here from its schema."""

import struct

import flatbuffers
import numpy as np
import pytest

import strop

UNION = {"Constant": 5, "Depthwise": 7, "Input": 9, "Output": 11, "Merge": 39, "Convolution3d": 66, "Pooling3d": 67}
UNION |= {"BatchMatMul": 69, "ElementwiseBinary": 70, "Future": 99}


def written(builder, fields):
    """A table's fields are (struct code, number) pairs, tables as lists, tuples of tables, arrays, text or None."""

    def offset(value):
        if isinstance(value, list):
            return written(builder, value)
        if isinstance(value, str | np.ndarray):
            return builder.CreateString(value) if isinstance(value, str) else builder.CreateNumpyVector(value)
        items = [offset(item) for item in value["tables"]]
        builder.StartVector(4, len(items), 4)
        for item in reversed(items):
            builder.PrependUOffsetTRelative(item)
        return builder.EndVector()

    offsets = [None if value is None or isinstance(value, tuple) else offset(value) for value in fields]
    builder.StartObject(len(fields))
    for slot, (value, child) in enumerate(zip(fields, offsets, strict=True)):
        if child is not None:
            builder.PrependUOffsetTRelativeSlot(slot, child, 0)
        elif value is not None:
            {"B": builder.PrependUint8Slot, "I": builder.PrependUint32Slot, "Q": builder.PrependUint64Slot}[value[0]](
                slot, value[1], None
            )
    return builder.EndObject()


def floats(shape):
    return [np.uint32(shape), ("B", 1)]


def later_file(kind, x, weights, shape, *descriptor):
    """Input, and a Constant if there are `weights`, into one layer, into Output."""

    def layer(index, kind, sources, shape, *rest):
        inputs = [[("I", slot), ("Q", source)] for slot, source in enumerate(sources)]
        outputs = [[("I", 0), floats(shape)]] if shape else []
        base = [("I", index), kind.lower(), None, {"tables": inputs}, {"tables": outputs}]
        return [("B", UNION[kind]), [[base] if kind in ("Input", "Output") else base, *rest]]

    layers = [layer(0, "Input", [], x.shape)]
    if weights is not None:
        layers.append(layer(1, "Constant", [], weights.shape, [floats(weights.shape), ("B", 3), [weights.ravel()]]))
    layers += [layer(3, "Output", [2], None), layer(2, kind, range(len(layers)), shape, list(descriptor))]
    builder = flatbuffers.Builder()
    builder.Finish(written(builder, [{"tables": layers}, None, None, [("I", 1)] * 3]), b"ARMN")
    return bytes(builder.Output())


def numbers(*values):
    return [("I", value) for value in values]


X = np.random.default_rng(0).standard_normal((1, 3, 3, 3)).astype(np.float32)
W, VOLUME = X[:, ::-1] + 1, X[..., None]


@pytest.mark.parametrize(
    ("kind", "x", "weights", "descriptor", "expected"),
    [
        ("Depthwise", X, W, [*numbers(0, 0, 0, 0, 1, 1, 1, 1), None, ("B", 0)], (X * W).sum((1, 2), keepdims=True)),
        ("ElementwiseBinary", X, W, [("B", 5)], X - W),
        ("BatchMatMul", X, W, [None, ("B", 1)], X @ W.swapaxes(-1, -2)),
        (
            "Convolution3d",
            VOLUME,
            W[0, :, :1, :1, None, None],
            numbers(0, 0, 0, 0, 0, 0, 2, 1, 1),
            np.einsum("ndhwc,d->nhwc", VOLUME, W[0, :, 0, 0])[:, None, :, ::2],
        ),
        (
            "Pooling3d",
            VOLUME,
            None,
            [("B", 0), *numbers(0, 0, 0, 0, 0, 0, 3, 1, 1, 1, 1, 2), None, None, ("B", 2)],
            VOLUME.max(3, keepdims=True)[:, ::2],
        ),
    ],
)
def test_later_files(kind, x, weights, descriptor, expected):
    with strop.Session(later_file(kind, x, weights, expected.shape, *descriptor), ["CpuRef"]) as session:
        np.testing.assert_allclose(session.run(x)[0], expected, atol=1e-5, strict=True)


@pytest.mark.parametrize(
    ("kind", "descriptor", "cause"),
    [("Merge", [], "Merge"), ("Future", [], "layer type 99"), ("ElementwiseBinary", [("B", 77)], "number 77")],
)
def test_what_is_unknown_is_refused(kind, descriptor, cause):
    with pytest.raises(strop.Error, match=cause):
        strop.Session(later_file(kind, X, W, X.shape, *descriptor), ["CpuRef"])


def test_the_golden_files(golden, backends):
    with strop.Session(golden / "multi.armnn", backends) as session:
        (result,) = session.run(np.arange(16, dtype=np.float32).reshape(1, 4, 4, 1) / 4)
    np.testing.assert_allclose(result, [[0.382832259, 0.342499018, 0.274668723]], rtol=1e-5)


def test_a_damaged_file_loads_or_is_refused(golden, tmp_path):
    data, refused = (golden / "multi.armnn").read_bytes(), 0
    for position in range(0, len(data) - 3, 4):
        for word in (3, 2**31):
            path = tmp_path / f"{position}-{word}.armnn"
            path.write_bytes(data[:position] + struct.pack("<I", word) + data[position + 4 :])
            try:
                with strop.Session(path, ["CpuRef"]) as session:
                    assert session.outputs
            except strop.Error:
                refused += 1
    assert refused > 200
