"""The tuner's promises, on toy backends whose true times are known."""

import json
from collections import Counter

import pytest

import strop
from strop.tuning.file import read_tuning
from strop.tuning.levels import level_named
from tests.support.toy_backend import BEST, SIZES, Tile, coupled_cost, toy_network

NETWORK = toy_network()


def schedules(path, network=NETWORK, **keywords):
    with strop.Session(network, tuning=path, **keywords) as session:
        return [step.tunable.schedule for step in session.steps]


def slowdown(path, **keywords):
    """The tuned model's true time, over the best possible."""
    chosen = schedules(path, **keywords)
    return sum(size * coupled_cost(tile) for size, tile in zip(SIZES, chosen, strict=True)) / sum(SIZES)


def test_each_level_reaches_the_search_and_tries_more_than_the_one_below(world, tmp_path):
    tried = []
    for level in ("rapid", "normal", "exhaustive"):
        world.compiled.clear()
        report = strop.tune(toy_network([64]), tmp_path / level, level, cache=False)
        assert report.finished
        assert len({tile for _, tile in world.compiled}) == report.candidates + 1
        tried.append(report.candidates)
    assert 0 < tried[0] < tried[1] < tried[2]
    assert tried[2] == 22 * 3 * 3 * 2 - 1, "exhaustive tries all that the space allows"
    assert schedules(tmp_path / "exhaustive", toy_network([64])) == [BEST]


@pytest.mark.parametrize("backend", ["CpuAcc", "GpuAcc"])
def test_normal_finds_the_best_of_coupled_fields_through_noise(world, path, backend):
    world.noise, world.gpu_factor = 0.03, 1
    report = strop.tune(NETWORK, path, backends=[backend])
    assert slowdown(path, backends=[backend]) < 1.03
    assert report.speedup == pytest.approx(coupled_cost(Tile()), rel=0.05)
    for entry in read_tuning(path).entries.values():
        assert entry.speedup == pytest.approx(coupled_cost(Tile()) / coupled_cost(Tile(**entry.schedule)), rel=0.05)


def test_a_higher_level_refines_and_the_same_level_has_nothing_to_do(world, path):
    strop.tune(NETWORK, path, "rapid")
    rough, saved = slowdown(path), path.read_bytes()
    world.compiled.clear()
    again = strop.tune(NETWORK, path, 1)
    assert (again.candidates, world.compiled, path.read_bytes()) == (0, [], saved)
    assert "Nothing to search" in str(again)
    report = strop.tune(NETWORK, path, "normal")
    assert slowdown(path) < rough < coupled_cost(Tile())
    assert report.speedup == pytest.approx(coupled_cost(Tile()) / slowdown(path), rel=0.02)
    assert strop.tune(NETWORK, path, "rapid").candidates == 0


def test_level_0_only_reads(world, path):
    with pytest.raises(strop.Error, match="does not exist"):
        strop.tune(NETWORK, path, 0)
    assert not path.exists()
    path.write_text("")
    assert strop.tune(NETWORK, path, 0).candidates == 0
    assert path.read_text() == ""


def test_wrong_and_refused_candidates_never_win(world, path):
    world.is_wrong, world.is_refused = (lambda tile: tile.order == "tiles"), (lambda tile: tile.columns == 4)
    report = strop.tune(NETWORK, path)
    assert report.discarded > 0
    assert all(tile.order != "tiles" and tile.columns != 4 and tile != Tile() for tile in schedules(path))


@pytest.mark.parametrize("backend", ["CpuAcc", "GpuAcc"])
def test_a_winner_alone_that_loses_in_the_model_is_dropped(world, path, backend):
    world.gpu_factor, world.cost_in_model = 1, lambda tile: 1 if tile == Tile() else 1.05
    report = strop.tune(NETWORK, path, "rapid", [backend])
    assert (report.improved, report.finished) == (0, True)
    assert schedules(path, backends=[backend]) == [Tile()] * 3


def test_a_budget_leaves_time_to_confirm_through_noise(world, path, monkeypatch):
    for module in ("confirm", "pace"):
        monkeypatch.setattr(f"strop.tuning.{module}.MOST_ROUNDS", 150)
    world.noise, world.cost = 0.1, lambda tile: 0.92 if tile.fused else 1
    assert strop.tune(NETWORK, path, budget=10).improved == 3


def test_noise_is_not_taken_for_a_gain(world, path):
    world.noise, world.cost = 0.02, lambda tile: 1
    assert strop.tune(NETWORK, path).improved == 0


@pytest.mark.parametrize("budget", [2, 5, 20])
def test_the_budget_is_kept_and_spent_where_the_model_spends_its_own(world, path, budget):
    report = strop.tune(NETWORK, path, "exhaustive", budget=budget)
    assert 0.9 * budget <= world.now <= 1.1 * budget
    assert not report.finished and "resumes" in str(report)
    tried = Counter(size for size, _ in world.compiled)
    assert tried[64] > tried[24] >= tried[8]
    assert slowdown(path) < coupled_cost(Tile())


@pytest.mark.parametrize("warm", [False, True])
def test_the_budget_allows_for_a_driver_that_compiles_the_whole_model_again(world, path, warm):
    world.gpu_factor, world.whole_programs, network = 0.01, True, toy_network(range(40, 80))
    if warm:
        strop.Session(network, ["GpuAcc"])
    began = world.now
    assert strop.tune(network, path, backends=["GpuAcc"], budget=20).improved
    assert world.now - began <= 22


def test_a_budget_too_small_to_compile_the_model_is_kept(world, path):
    report = strop.tune(toy_network(range(1, 100)), path, budget=2)
    assert world.now <= 2.2
    assert not report.finished


def test_small_budgets_add_up(world, path):
    calls = 1
    while not strop.tune(toy_network([64]), path, budget=3).finished:
        calls += 1
        assert calls < 10
    assert calls > 2
    assert max(Counter(world.compiled).values()) <= 2, "only a finalist is compiled again"
    (entry,) = read_tuning(path).entries.values()
    assert (entry.tried, entry.visited) == (level_named("normal").most, ())
    assert entry.speedup > 1.3


def test_an_interruption_loses_only_the_kernel_in_hand(world, path):
    def interrupt(progress):
        if sum(size == SIZES[1] for size, _ in world.compiled) > 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        strop.tune(NETWORK, path, "rapid", progress=interrupt)
    (entry,) = read_tuning(path).entries.values()
    assert entry.finalists
    assert schedules(path) == [Tile()] * 3, "nothing is used before the whole model has confirmed it"
    world.compiled.clear()
    strop.tune(NETWORK, path, "rapid")
    assert [tile for size, tile in world.compiled if size == SIZES[0]] == [Tile(**entry.finalists[0])]
    assert schedules(path)[0] == Tile(**entry.finalists[0])


def test_progress_shows_the_gain_so_far(world, path):
    seen = []
    report = strop.tune(NETWORK, path, "rapid", progress=seen.append)
    assert [news.done for news in seen] == sorted(news.done for news in seen)
    assert (seen[0].done, seen[0].speedup, seen[-1].done, seen[-1].speedup) == (0, 1, 1, report.speedup)
    assert 1 < seen[len(seen) // 2].speedup < report.speedup


def test_one_file_serves_other_models_and_misses_other_settings(world, path, caplog):
    def counts(network=NETWORK, **keywords):
        tuning = strop.Session(network, tuning=path, **keywords).tuning
        return tuning.hits, tuning.misses, tuning.stale

    strop.tune(NETWORK, path, "rapid")
    assert counts() == (3, 0, 0)
    assert not caplog.records
    assert counts(toy_network([24, 5, 24])) == (1, 1, 0)
    assert [step.tuned for step in strop.Session(toy_network([24, 5]), tuning=path).steps] == [True, False]
    assert "1 hits, 1 misses, 0 stale: it lacks these layers or shapes" in caplog.text
    assert counts(threads=1) == counts(fp16=True) == (0, 3, 0)
    assert "0 hits, 3 misses, 0 stale: it was tuned for '" in caplog.text
    world.version = 2
    assert counts() == (0, 0, 3)
    assert "another version of Strop" in caplog.text
    assert schedules(path) == [Tile()] * 3
    world.version, world.driver = 1, "driver 2"
    assert counts() == (0, 3, 0)


@pytest.mark.parametrize(
    "change", [{"rows": 3}, {"rows": "8"}, {"fused": 1}, {"rows": 16, "columns": 16}, {"unroll": 1}, {"group": [9]}]
)
def test_an_entry_outside_the_space_is_stale_and_is_tuned_again(world, path, change):
    network = toy_network([64])
    strop.tune(network, path, "rapid")
    document = json.loads(path.read_text())
    document["entries"][0]["schedule"] |= change
    document["entries"][0]["level"] = "exhaustive"
    path.write_text(json.dumps(document))
    assert strop.Session(network, tuning=path).tuning.stale == 1
    assert schedules(path, network) == [Tile()]
    assert strop.tune(network, path, "rapid").candidates
    assert strop.Session(network, tuning=path).tuning.hits == 1


def test_only_confirmed_kernels_enter_the_kernel_cache(world, path, tmp_path):
    strop.tune(NETWORK, path, "rapid")
    world.compiled.clear()
    schedules(path)
    assert not world.compiled
    assert len(list((tmp_path / "cache").glob("*/*"))) == 2 * len(SIZES)


@pytest.mark.parametrize(
    "keywords, words",
    [
        ({"level": "fast"}, "unknown tuning level"),
        ({"level": 4}, "unknown tuning level"),
        ({"budget": 0}, "seconds above 0"),
        ({"budget": float("nan")}, "seconds above 0"),
        ({"budget": "9"}, "seconds above 0"),
        ({"backends": ["Npu"]}, "unknown backend"),
        ({"shapes": [(1,)]}, "takes 3 shape"),
    ],
)
def test_bad_arguments_leave_no_file(world, path, keywords, words):
    with pytest.raises(strop.Error, match=words):
        strop.tune(NETWORK, path, **keywords)
    assert not path.exists()
