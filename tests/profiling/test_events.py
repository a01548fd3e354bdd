"""The event profiler's reports, against those of the real Arm NN."""

import gc
import json
import re
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import strop
from tests.profiling.networks import HOSTILE, NINES, RAMP, chain, multi, sqrt, with_fallback

CASES = [("sqrt", sqrt, [NINES]), ("multi", multi, [RAMP] * 3)]


def profiled(network, inputs, backends=("CpuRef",)):
    with strop.Session(network, backends) as session:
        session.profiler.enabled = True
        for array in inputs:
            session.run(array)
    return session.profiler


def member(event, prefix):
    return next(value for key, value in event.items() if key.startswith(prefix))


def workloads(document):
    execute = member(member(document["ArmNN"], "inference_measurements_#"), "Execute_#")
    return {key: value for key, value in execute.items() if "Workload_Execute_#" in key}


def raw(event, name="Wall clock time_#"):
    return np.array(member(event, name)["raw"])


def test_the_json_has_the_golden_lines(golden):
    def inference_lines(text):
        text = text[text.index('\t\t"inference_measurements') :]
        first = int(re.search(r"_#(\d+)", text)[1])
        text = re.sub(r"_#(\d+)", lambda found: f"_#{int(found[1]) - first}", text)
        return re.sub(r'"Ref.*Workload_Execute', "Workload", re.sub(r"\d+\.\d{6}", "0", text))

    for name, network, inputs in CASES:
        theirs = (golden / f"profile_{name}.json").read_text()
        assert inference_lines(profiled(network(), inputs).as_json()) == inference_lines(theirs)


def test_the_text_has_the_golden_columns(golden):
    def shapes(text):
        """Each kind of line, in order, with its characters blanked out."""
        text = re.sub(r"(?m)^ *[A-Z][^|\n]{,49} ( {,12}[\d.]{8,20}){3}.{20}$", lambda row: f"row {len(row[0])}", text)
        text = re.sub(r"(?m)^\t.*$", lambda row: f"statistic {len(row[0])}", text)
        return re.sub(r"(?m)^(.*\n)\1+", r"\1", text)

    theirs = shapes((golden / "profile_sqrt.txt").read_text())
    assert shapes(profiled(sqrt(), [NINES]).as_text()) == theirs
    assert "row 131\n" in theirs


def test_events_are_numbered_in_order_under_three_roots():
    text = profiled(sqrt(), [NINES]).as_json()
    roots = json.loads(text)["ArmNN"]
    names = ["optimize_measurements", "loaded_network_measurements", "inference_measurements"]
    assert [key.partition("_#")[0] for key in roots] == names
    assert all(raw(root) > 0 for root in roots.values())
    numbers = [int(number) for number in re.findall(r'_#(\d+)": {\s+"type": "Event"', text)]
    assert numbers == list(range(1, 16))


def test_the_plan_that_runs_is_the_plan_profiled(backends):
    with strop.Session(multi(), backends) as session:
        (plain,) = session.run(RAMP)
        session.profiler.enabled = True
        assert all((session.run(RAMP)[0] == plain).all() for _ in range(2))
        events, steps = workloads(json.loads(session.profiler.as_json())), session.steps
    prefix, timer = {
        "CpuRef": ("Ref", "Wall clock time_#"),
        "CpuAcc": ("Neon", "NeonKernelTimer/0: "),
        "GpuAcc": ("Cl", "OpenClKernelTimer/0: "),
    }[backends[0]]
    for (key, event), step in zip(events.items(), steps, strict=True):
        assert key.startswith(prefix) and f"({', '.join(step.layers)})" in key
        assert len(raw(event, timer)) == 2
        assert prefix != "Cl" or re.search(r"GWS\[\d+,1,1\] LWS\[\d+,1,1\]_#", str(event))
    assert sum(raw(event, timer) for event in events.values()).all()


def test_steps_of_several_partitions_lie_in_order_within_the_run():
    (run,) = profiled(with_fallback(), [np.ones((64, 512), np.float32)], ["CpuAcc", "CpuRef"]).inferences()
    executed = run.children[-1].children
    assert [event.backend for event in executed if event.backend != "Unknown"] == ["CpuAcc", "CpuRef"]
    times = [run.start, *(moment for event in executed for moment in (event.start, event.end)), run.end]
    assert times == sorted(times)


def test_only_runs_while_enabled_are_kept():
    session = strop.Session(sqrt(), ["CpuRef"])
    profiler = session.profiler
    for enabled in (False, True, True, False):
        profiler.enabled = enabled
        session.run(NINES)
    assert len(profiler.inferences()) == len(profiler.merged().durations) == 2
    profiler.clear()
    assert member(json.loads(profiler.as_json())["ArmNN"], "inference") == {"type": "Event"}


def test_runs_from_many_threads_and_shapes_are_all_kept_but_not_their_programs():
    with strop.Session(chain("root", free_axes=[0]), ["CpuRef"]) as session, ThreadPoolExecutor(4) as pool:
        session.profiler.enabled = True
        list(pool.map(session.run, [np.ones((1 + i % 3, 1, 4, 4), np.float32) for i in range(200)]))
        program = weakref.ref(session.engine.programs[0])
    gc.collect()
    assert program() is None
    document = json.loads(session.profiler.as_json())
    (event,) = workloads(document).values()
    assert len(raw(event)) == 200 and len(raw(member(document["ArmNN"], "optimize"))) == 2


def test_details_are_strings_and_share_their_events_guids():
    profiler = profiled(multi(), [RAMP])
    document = json.loads(profiler.as_json(details=True))
    graph = document["ArmNN"]["Graph"]
    assert next(iter(document["ArmNN"])) == "Graph" and "Graph" not in profiler.as_json()
    assert [entry["GUID"] for entry in graph] == [event["GUID"] for event in workloads(document).values()]
    assert list(graph[0])[:6] == ["Name", "GUID", "Input 0", "Output 0", "Bias 0", "Weights 0"]
    assert graph[0]["Weights 0"] == {"Shape": "[2,3,3,1]", "DataType": "Float32", "Num Dims": "4"}
    assert (graph[0]["Name"], graph[0]["Padding(T,L,B,R)"], graph[0]["Stride(X,Y)"]) == ("conv", "(1,1,1,1)", "(1,1)")
    assert json.loads(profiled(multi(), []).as_json(details=True, events=False)) == {"ArmNN": {"Graph": graph}}
    with pytest.raises(strop.Error, match="need profiling"):
        strop.Session(sqrt(), ["CpuRef"]).profiler.as_json(details=True)


def test_layer_names_stay_text():
    profiler = profiled(chain(HOSTILE), [NINES])
    assert HOSTILE in next(iter(workloads(json.loads(profiler.as_json()))))
    assert "\x1b" not in profiler.as_text()
    assert len(profiler.as_text().splitlines()) == len(profiled(sqrt(), [NINES]).as_text().splitlines())
