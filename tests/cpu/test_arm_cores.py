"""Named Arm cores, big.LITTLE, and the limits of the Arm paths."""

import os

import numpy as np
import pytest

import strop
from strop.backends.cpu.target import ARM_CORES, named_target
from strop.runtime import cpus
from tests.cpu.test_aarch64 import emulate
from tests.support.tflite_cases import Fed, Stored, one_operator
from tests.support.tflite_writer import run_litert

# The kinds of values that Linux gives in cpu_capacity. Kernel versions differ on the RK3588's small cores.
CAPACITIES = {
    "rk3588": ([414] * 4 + [1024] * 4, 4),
    "rk3588, another kernel": ([530] * 4 + [1024] * 4, 4),
    "rk3588, one cluster a little slower": ([414] * 4 + [1024] * 2 + [1002] * 2, 4),
    "phone with 4 + 3 + 1 cores": ([261] * 4 + [871] * 3 + [1024], 4),
    "phone with 4 + 2 + 2 cores": ([160] * 4 + [498] * 2 + [1024] * 2, 2),
    "pi": ([1024] * 4, 4),
    "many middling cores": ([700] * 8 + [1024] * 2, 10),
}


def described(folder, capacities):
    for number, capacity in enumerate(capacities):
        (core := folder / f"sys/devices/system/cpu/cpu{number}").mkdir(parents=True)
        (core / "cpu_capacity").write_text(f"{capacity}\n")
    return folder


@pytest.mark.parametrize("name", CAPACITIES)
def test_default_threads_leave_out_cores_that_would_slow_the_others(name, tmp_path, monkeypatch):
    capacities, expected = CAPACITIES[name]
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(len(capacities))), raising=False)
    assert cpus.usable_cpus(described(tmp_path, capacities)) == expected


def test_a_process_that_is_held_to_the_small_cores_uses_them(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2}, raising=False)
    assert cpus.usable_cpus(described(tmp_path, CAPACITIES["rk3588"][0])) == 3


def test_llvm_knows_every_core(tmp_path, capfd):
    data, _ = one_operator("RELU", Fed(np.zeros(5, np.float32)))
    strop.compile(data, tmp_path / "all.strop", device=[f"cpu:{core}" for core in ARM_CORES], system="linux")
    assert "not a recognized" not in capfd.readouterr().err
    assert [named_target(f"cpu:cortex-{core}", None).name for core in ("a72", "a76", "a720")] == [
        "neon",
        "dotprod",
        "i8mm",
    ]


def test_an_unknown_core_is_refused_with_the_known_ones(tmp_path):
    with pytest.raises(strop.Error, match="cpu:cortex-a72"):
        strop.compile(
            one_operator("RELU", Fed(np.zeros(5, np.float32)))[0], tmp_path / "x.strop", device="cpu:cortex-a27"
        )


def assert_like_litert_on_an_a72(folder, layers):
    """Each (operator, weights, output scale) takes inputs of -128. They are compiled in turn, through one cache."""
    x, expected = Fed(np.full((1, 3, 3, 20), -128, np.int8), (1.0, 0)), []
    for number, (kind, weights, scale) in enumerate(layers):
        bias = Stored(np.zeros(weights.shape[0 if kind == "CONV_2D" else 3], np.int32), (1.0, 0))
        data, inputs = one_operator(kind, x, Stored(weights, (1.0, 0)), bias, quantization=(scale, -20))
        strop.compile(data, folder / f"{number:02}.strop", device="cpu:cortex-a72", system="linux")
        expected.append(str(run_litert(data, inputs)[0].tolist()))
    script = f"""
import pathlib, numpy, strop
for path in sorted(pathlib.Path({str(folder)!r}).glob("*.strop")):
    print(strop.load(path).run(numpy.full((1, 3, 3, 20), -128, "int8"))[0].tolist())
"""
    assert emulate("neon", "-c", script).splitlines() == expected


def test_the_largest_byte_products_on_a_core_without_dot_products(tmp_path):
    """Two products of -128 by -128 overflow 16 bits, wherever in a row they meet."""
    layers = []
    for places in [(), (0,), (0, 1), (0, 2), (0, 8), (16, 18), tuple(range(20))]:
        for kind, shape in (("CONV_2D", (8, 1, 1, 20)), ("DEPTHWISE_CONV_2D", (1, 3, 3, 20))):
            weights = np.full(shape, -127, np.int8)
            weights[..., list(places)] = -128
            layers.append((kind, weights, 3000.0))
    assert_like_litert_on_an_a72(tmp_path, layers)


def test_sums_beyond_16_bits_saturate_after_a_like_layer_whose_sums_cannot(tmp_path):
    layers = [("CONV_2D", np.full((8, 1, 1, 20), weight, np.int8), 3.0) for weight in (1, -40, 40)]
    assert_like_litert_on_an_a72(tmp_path, layers)
