"""The tuner and its commands on generated kernels."""

import json
from dataclasses import replace

import numpy as np
import pytest

import strop
from strop.api.debug import backends_of
from strop.cli.main import main
from strop.tuning.document import encode
from strop.tuning.entries import Entry, Key, Tuning, choices_of
from strop.tuning.file import read_tuning, update_tuning
from strop.tuning.levels import LEVELS
from strop.tuning.strategy import Strategy
from tests.support.contract import assert_meets_contract, random_array
from tests.support.onnx_models import parsed
from tests.support.small_models import convolution_network, write_dense_model


@pytest.mark.parametrize("backend, quantized", [("CpuAcc", False), ("CpuAcc", True), ("GpuAcc", True)])
def test_a_tuned_model_meets_the_contract(path, monkeypatch, backend, quantized):
    monkeypatch.setattr("strop.tuning.levels.LEVELS", [replace(level, most=4) for level in LEVELS])
    network = convolution_network(quantized=quantized)
    report = strop.tune(network, path, "rapid", [backend])
    assert report.finished and report.candidates and not report.discarded
    with strop.Session(network, [backend], tuning=path) as session:
        assert (session.tuning.hits, session.tuning.misses) == (report.kernels, 0)
        x = random_array(np.random.default_rng(0), session.inputs[0].dtype, session.inputs[0].shape)
        assert_meets_contract(session.run(x), strop.Session(network, ["CpuRef"]).run(x))


def test_an_entry_reaches_the_kernel(path):
    session = strop.Session(convolution_network())
    tunable = session.steps[0].tunable
    other = Strategy(tunable.space, tunable.schedule, []).propose()
    entry = Entry(choices_of(tunable.space, other), 1, 1, 2, 1)
    path.write_bytes(encode(Tuning({Key.of(backends_of(session)[0], tunable.problem): entry})))
    assert strop.Session(convolution_network(), tuning=path).steps[0].tunable.schedule == other != tunable.schedule


def test_indices_are_tuned_with_valid_samples(path):
    network = strop.Network()
    table = np.arange(5 * 4096, dtype=np.float32).reshape(5, 4096)
    network.output(network.add("GATHER", table, network.input("ids", (64,), "int32")))
    assert strop.tune(network, path, "rapid").finished


def test_a_model_without_tunable_kernels_says_so(path):
    assert "no tunable kernel" in str(strop.tune(convolution_network(), path, backends=["CpuRef"]))
    assert read_tuning(path) == Tuning()


def test_the_tune_command_puts_several_models_in_one_file(tmp_path, path, capsys):
    models = [str(write_dense_model(tmp_path / f"{width}.tflite", width)) for width in (32, 48)]
    assert main(["tune", *models]) == 1
    assert "--tuning-path" in capsys.readouterr().err
    assert main(["tune", *models, "--tuning-path", str(path), "--tuning-level", "1"]) == 0
    assert capsys.readouterr().out.count("Tuned at level rapid") == 2
    assert [strop.Session(model, tuning=path).tuning.hits for model in models] == [1, 1]


def test_bench_reports_every_figure(tmp_path, path, capsys):
    model = str(write_dense_model(tmp_path / "dense.tflite", 32))
    assert main(["bench", model, "--iterations", "40", "--format", "json", "--tuning-path", str(path)]) == 0
    printed = capsys.readouterr()
    assert [line[:6] for line in printed.err.splitlines() if line.startswith("Pass")] == ["Pass 1", "Pass 2", "Pass 3"]
    (result,) = json.loads(printed.out)["results"]
    for measured in (result["untuned"], result["tuned"]):
        assert 0 < measured["median_ms"] <= measured["p90_ms"] <= measured["p99_ms"]
        assert measured["runs"] == 40 and measured["load_ms"] > 0 and measured["peak_memory_mb"] > 10
    assert result["speedup_interval"][0] <= result["speedup"] <= result["speedup_interval"][1]
    assert read_tuning(path).entries


def test_a_miss_is_told_even_if_the_kernel_is_compiled_in_a_run(tmp_path, caplog):
    update_tuning(path := tmp_path / "empty.json", Tuning())
    model = parsed("g (float[n,m] x) => (float[n,n] y) { t = Transpose(x)  y = MatMul(x, t) }")
    session = strop.Session(model, tuning=path)
    for size in (32, 48):
        session.run(np.ones((size, size), np.float32))
    assert caplog.text.count("misses a kernel of this run: it holds nothing for CpuAcc") == 1
