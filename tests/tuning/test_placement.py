import pytest

import strop
from tests.support.toy_backend import Tile, toy_network

NETWORK = toy_network([64])


def placed(path, network=NETWORK, **keywords):
    session = strop.Session(network, "auto", tuning=path, **keywords)
    return session.steps[0].backend, session.threads


@pytest.mark.parametrize("two_threads, threads", [(0.6, 2), (1.2, 1), (0.995, 1)])
def test_auto_takes_the_fastest_thread_count_and_the_fewer_in_a_tie(world, path, two_threads, threads):
    world.noise, world.thread_factors[2] = 0.001, two_threads
    strop.tune(NETWORK, path, "rapid", "auto")
    assert placed(path) == ("CpuAcc", threads)
    assert strop.Session(NETWORK, "auto", tuning=path).steps[0].tunable.schedule != Tile()


def test_auto_takes_a_faster_gpu_where_there_is_one(world, path):
    world.gpu_factor = 0.1
    assert "auto chooses GpuAcc" in str(strop.tune(NETWORK, path, "rapid", "auto"))
    assert placed(path)[0] == "GpuAcc"
    world.gpu_factor = None
    assert placed(path) == ("CpuAcc", 2)


def test_transfers_count_against_the_gpu_and_the_report_says_so(world, path):
    world.gpu_factor, world.transfer_seconds = 0.1, 1e-3
    assert "The GPU is slower than the CPU" in str(strop.tune(NETWORK, path, "rapid", "auto"))
    assert placed(path) == ("CpuAcc", 2)
    saved = path.read_bytes()
    again = strop.tune(NETWORK, path, "rapid", "auto")
    assert "The GPU is slower than the CPU" in str(again)
    assert (again.candidates, again.finished, path.read_bytes()) == (0, True, saved)


def test_a_given_thread_count_is_kept(world, path):
    assert len(strop.tune(NETWORK, path, "rapid", "auto", threads=1).placements) == 1
    assert placed(path, threads=1) == ("CpuAcc", 1)


def test_auto_keeps_to_the_budget(world, path):
    world.gpu_factor = 0.8
    report = strop.tune(NETWORK, path, "exhaustive", "auto", budget=15)
    assert 13.5 <= world.now <= 16.5
    assert len(report.placements) == 3


def test_an_unmeasured_model_gets_a_warning_and_the_defaults(world, path, caplog):
    world.thread_factors[2] = 2
    strop.tune(NETWORK, path, "rapid", "auto")
    assert placed(path, toy_network([65])) == placed(None) == ("CpuAcc", 2)
    assert caplog.text.count("auto has no measurement") == 2
