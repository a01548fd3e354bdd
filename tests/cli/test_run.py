"""`strop run` as ExecuteNetwork."""

import json
import re
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

from tests.support.tflite_writer import ModelWriter

NEG = "run -m neg.tflite -c CpuRef -d x.txt"
NEGATED = [-1, 2, -3.5, -4]


def write(**texts):
    for name, text in texts.items():
        Path(f"{name}.txt").write_text(text)


def test_the_lines_of_a_run(strop):
    finished = strop("run -m neg.tflite -d x.txt -r 1e9")
    lines = re.sub(r"\d+\.\d\d ms", "T", re.sub(r"\(\d+ ns\) .*", "NOW", finished.out)).splitlines()
    assert (finished.status, finished.err) == (0, "")
    assert lines[1:] == [
        "Info: Initialization time: T",
        "Info: Network parsing time: T",
        "Info: Optimization time: T",
        "Info: Network loading time: T",
        "===== Network Info =====",
        "Inputs in order:",
        "x, [1,4], Float32",
        "Outputs in order:",
        "y, [1,4], Float32",
        "",
        "Info: Inferences began at: NOW",
        "Info: Execution time: T",
        "y: -1.000000 2.000000 -3.500000 -4.000000 ",
        "Info: Inference time: T",
        "Info: Threshold time: T",
        "Info: Threshold time - Inference time: T",
        "Info: Inferences ended at: NOW",
        "Info: Shutdown time: T",
    ]


@pytest.mark.parametrize(
    "words",
    [
        "-m neg.tflite -c CpuAcc CpuRef",
        "-c CpuAcc -c CpuRef,CpuAcc -m neg.tflite",
        "--compute CpuAcc, CpuRef neg.tflite",
        "--model-path=neg.tflite --compute=CpuRef -N=false --enable-fast-math=true --number-of-threads 2",
        "-m neg.tflite -i x -o y -s 1,4 -x 0 -T parser",
    ],
)
def test_spellings(strop, words):
    finished = strop(f"run {words} -d x.txt")
    assert (finished.err, finished.values("y")) == ("", [NEGATED])


@pytest.mark.parametrize(
    "flag",
    [
        *("-f tflite-binary", "-y float", "-z qasymm8", "-n", "-R", "--bf16-turbo-mode", "--MLGOTuningFilePath h.mlgo"),
        *("-T delegate", "-T tflite", "-T opaquedelegate", "--armnn-tflite-delegate"),
        *("--infer-output-shape", "--allow-expanded-dims", "--import-inputs-if-aligned"),
    ],
)
def test_a_flag_without_meaning_warns_and_goes_on(strop, flag):
    finished = strop(f"{NEG} {flag}")
    assert (finished.status, finished.values("y")) == (0, [NEGATED])
    assert re.fullmatch("Warning: .*\n", finished.err)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--tuning-level 1", "Option 'tuning-level' requires option 'tuning-path'."),
        ("--tuning-path t.json", "the tuning file t.json does not exist"),
        ("--tuning-path t.json --tuning-level 4", "unknown tuning level '4'"),
        ("--tuning-path t.json --tuning-level -1", "unknown tuning level '-1'"),
        ("--output-network-details", "You must enable profiling"),
        ("--timeline-profiling", "Timeline profiling requires external profiling"),
        ("--bf16-turbo-mode --fp16-turbo-mode", "not both"),
        ("--infer-output-shape --allow-expanded-dims", "not both"),
        ("--save-cached-network", "requires option 'cached-network-filepath'"),
        ("-s 1,4:1", "2 shape(s) for 1 input(s)"),
        ("-d missing.txt", "cannot read missing.txt"),
        ("-d .", "cannot read ."),
        ("-r -1", "not a number of 0 or more"),
        ("-I 0", "not a whole number of 1 or more"),
        ("-T npu", "invalid choice"),
        ("-i z", "must name each of the model's inputs once: 'x'"),
        ("-o z", "no output named 'z'; its outputs are 'y'"),
        ("-x 1", "no subgraph 1"),
        ("-d x.txt -R", "-R takes one set"),
        ("-w nowhere/y.txt", "its folder does not exist"),
        ("-w x.txt", "-w would write over x.txt"),
        ("-N=maybe", "takes true or false"),
    ],
)
def test_refusals(strop, flags, cause):
    finished = strop(f"{NEG} {flags}")
    assert cause in finished.refusal
    assert (finished.out, Path("x.txt").read_text()) == ("", "1 -2 3.5 4\n")


def test_without_files_the_inputs_are_raw_zeros(strop):
    finished = strop("run -m byte.tflite -c CpuRef")
    assert "x, [1,4], QAsymmS8 Quantization Offset: 1 Quantization scale: 0.5\n" in finished.out
    assert "y: 0 0 0 0 \n" in finished.out
    assert finished.err.count("Warning: ") == 2


def test_quantising_and_dequantising(strop):
    write(real="0.25 -0.25 3.5 1000")
    assert strop("run -m byte.tflite -c CpuRef -d real.txt -q").values("y") == [[2, 0, 8, 127]]
    assert strop("run -m byte.tflite -c CpuRef -d real.txt -q -l -w y.txt").values("y") == [[0.5, -0.5, 3.5, 63]]
    assert Path("y.txt").read_text() == "y, Float32 : 0.5 -0.5 3.5 63 "


def test_names_order_the_files(strop):
    write(a="1 2", b="10 20")
    strop("run -m pair.tflite -c CpuRef -i b,a -d b.txt,a.txt -o sum,difference -w s.txt,d.npy -N")
    assert Path("s.txt").read_text() == "sum, Float32 : 11 22 "
    np.testing.assert_array_equal(np.load("d.npy"), np.float32([-9, -18]), strict=True)
    assert "3 file(s)" in strop("run -m pair.tflite -d a.txt,b.txt,a.txt").refusal
    assert "-w names 1 file(s) for 2 output(s)" in strop("run -m pair.tflite -d a.txt,b.txt -w s.txt").refusal


def test_a_delegate_writes_values_alone(strop):
    strop(f"{NEG} -T delegate -w y.txt")
    assert Path("y.txt").read_text() == "-1.000000 2.000000 -3.500000 -4.000000 "


@pytest.mark.parametrize("pool", [0, 1, 3])
def test_iterations_take_turns_with_the_sets(strop, pool):
    write(ones="1 1 1 1", twos="2 2 2 2")
    finished = strop(f"{NEG},ones.txt,twos.txt -I 20 -P {pool} -w even.txt,odd.txt")
    expected = ([NEGATED, [-1] * 4, [-2] * 4] * 7)[:20]
    assert finished.values("y") == expected if pool < 2 else sorted(finished.values("y")) == sorted(expected)
    assert Path("even.txt").read_text() == "y, Float32 : -1 2 -3.5 -4 "
    assert Path("odd.txt").read_text() == "y, Float32 : -1 -1 -1 -1 "
    assert f"executed 20 times {'in an asynchronous manner' if pool else 'successively'}." in finished.out
    assert "Writing output: y bindingId: '0' of iteration: 20 to file: 'odd.txt'" in finished.out
    assert ("Overall Inference time" in finished.out) == bool(pool)


def test_sets_that_do_not_run_are_named(strop):
    assert "only 1 of the 2 input sets will run" in strop(f"{NEG},x.txt").err


def test_a_missed_threshold_fails(strop):
    finished = strop(f"{NEG} -r 1e-9")
    assert "Elapsed inference time is greater than provided threshold time." in finished.refusal
    assert finished.values("y") == [NEGATED]


def test_comparing_with_files_and_backends(strop):
    write(thirds="0.333333343 1e-9 12345678 4")
    strop("run -m neg.tflite -d thirds.txt -w y.txt")
    same = strop("run -m neg.tflite -d thirds.txt -C y.txt -B CpuRef -A")
    assert same.out.count("Byte level root mean square error: 0\n") == 3
    write(raw="1 2 3 4", other="y, QAsymmS8 : 1 2 3 14 ")
    different = strop("run -m byte.tflite -c CpuRef -d raw.txt -C other.txt")
    assert different.status == 0
    assert "1 of 4 values differ, by up to 10 steps\nByte level root mean square error: 5\n" in different.out


def test_tuning_is_a_run_of_its_own(strop):
    tuned = strop("run -m neg.tflite -d x.txt --tuning-path t.json --tuning-level 1 --tuning-budget 2")
    assert tuned.out.index("Tuning time: ") < tuned.out.index("Using tuning params: t.json") < tuned.out.index("y: ")
    before, reused = Path("t.json").read_bytes(), strop("run -m neg.tflite -d x.txt --tuning-path t.json")
    assert "Tuning time" not in reused.out
    assert (reused.values("y"), Path("t.json").read_bytes()) == ([NEGATED], before)


def test_a_cached_network_spares_the_compiler(strop, monkeypatch):
    strop("run -m neg.tflite --save-cached-network --cached-network-filepath k.bin")
    monkeypatch.setenv("STROP_CACHE_DIR", "empty")
    assert strop("run -m neg.tflite -d x.txt --cached-network-filepath k.bin").values("y") == [NEGATED]
    assert not Path("empty").exists()


def test_profiling(strop):
    out = strop(f"{NEG} -I 2 -e -a -g --timeline-profiling -j capture.bin").out
    profile, _ = json.JSONDecoder().raw_decode(out[out.index("{") :])
    (root,) = (events for name, events in profile["ArmNN"].items() if name.startswith("inference_measurements"))
    assert [len(series["raw"]) for name, series in root.items() if name.startswith("Wall clock time_")] == [2]
    assert b"inference" in Path("capture.bin").read_bytes()


def test_subgraphs_signatures_and_free_shapes(strop):
    model = ModelWriter()
    other = model.subgraph()
    x = other.input((-1, -1))
    other.returns(y := other.op("ABS", x, name="y"))
    other.signature("magnitude", {"value": x}, {"size": y})
    Path("two.tflite").write_bytes(model.finish(model.op("NEG", model.input((4,)))))
    assert strop("run two.tflite -c CpuRef -x 1 -s 2,2 -d x.txt").values("y") == [[1, 2, 3.5, 4]]
    np.save("a.npy", [[-1.0]])
    np.save("b.npy", [[-1.0, -2.0]])
    assert strop("run two.tflite -c CpuRef --signature magnitude -d a.npy,b.npy -I 2").values("size") == [[1], [1, 2]]


def test_a_terminal_gets_a_summary_of_a_large_output(strop, monkeypatch):
    model = ModelWriter()
    Path("big.tflite").write_bytes(model.finish(model.op("ABS", model.input((2, 50)), name="y")))
    np.save("big.npy", np.arange(100))
    assert strop("run big.tflite -c CpuRef -d big.npy").values("y") == [list(range(100))]
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert "(100 values from 0 to 99, the largest at [1,49];" in strop("run big.tflite -c CpuRef -d big.npy").out


def test_intermediate_layers_are_as_arm_nn_prints_them(strop, golden, monkeypatch, tmp_path):
    write(nines="9 " * 16)
    expected = (golden / "debug_sqrt.txt").read_text()
    assert expected in strop("run -d nines.txt -p -m", golden / "sqrt.armnn").out
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert "layerGuid" not in strop("run -d nines.txt -p -F -m", golden / "sqrt.armnn").out
    assert "".join(path.read_text() for path in sorted(Path("ArmNNIntermediateLayerOutputs").iterdir())) == expected


def test_fused_layers_are_printed_too(strop):
    model = ModelWriter()
    minus = model.op("NEG", model.input((1, 4)), name='a "b"/c')
    Path("two.tflite").write_bytes(model.finish(model.op("RELU", minus, name="y")))
    printed = [json.loads(line) for line in strop("run two.tflite -d x.txt -p").out.splitlines() if line[:1] == "{"]
    assert [(layer["layerName"], layer["data"]) for layer in printed[1:]] == [
        ('a "b"/c', [NEGATED]),
        ("y", [[0, 2, 0, 0]]),
    ]


def test_the_graph_is_as_arm_nn_draws_it(strop, golden):
    Path("sqrt.armnn").write_bytes((golden / "sqrt.armnn").read_bytes())
    strop("run sqrt.armnn -c CpuRef -v")
    assert Path("sqrt.dot").read_text().replace("Kernel : Sqrt\\l", "") == (golden / "sqrt.dot").read_text()


def test_the_graph_has_each_edge(strop):
    strop("run pair.tflite -c CpuRef -v")
    edges = re.findall(r"(\d) -> (\d) \[label=< \[2\] >\]", Path("pair.dot").read_text())
    assert ["".join(edge) for edge in edges] == ["02", "12", "03", "13", "24", "35"]


CASES = '-m,neg.tflite,-c,"CpuAcc,CpuRef",-d,x.txt\n-m, byte.tflite, -n, 0, -d, x.txt, -q, -c, CpuRef\n'


@pytest.mark.parametrize("flags", ["", "-n"])
@pytest.mark.parametrize(
    "text",
    [
        CASES,
        "\ufeff" + CASES.replace("\n", ",,\r\n\r\n"),
        "-m;neg.tflite;-c;CpuAcc,CpuRef;-d;x.txt\n;;\n-m;byte.tflite;-d;x.txt;-q",
        "-m neg.tflite, -d x.txt\n-m byte.tflite, -d x.txt, -q",
    ],
)
def test_test_cases(strop, text, flags):
    Path("cases.csv").write_bytes(text.encode())
    finished = strop(f"run -t cases.csv -l {flags}")
    assert (finished.status, sorted(finished.values("y"))) == (0, [NEGATED, [1, -2, 3.5, 4]])


@pytest.mark.parametrize(
    ("text", "cause", "runs"),
    [
        ("", "holds no test cases", 0),
        ("model,input\n" + CASES, "line 1 starts with 'model'", 0),
        (CASES + "-m,neg.tflite,--bad", "line 3: unrecognized arguments: --bad", 0),
        (CASES + "-t,cases.csv", "line 3: -t", 0),
        (CASES + "-m,missing.tflite\n" + CASES, "line 3: cannot read the model", 2),
    ],
)
def test_test_cases_stop_at_the_first_failure(strop, text, cause, runs):
    Path("cases.csv").write_text(text)
    finished = strop("run -t cases.csv")
    assert cause in finished.refusal
    assert len(finished.values("y")) == runs
