import pytest

from tests.support import toy_backend


@pytest.fixture
def world(monkeypatch, tmp_path):
    """Toy backends on a made-up clock."""
    monkeypatch.setenv("STROP_CACHE_DIR", str(tmp_path / "cache"))
    for module in ("confirm", "pace"):
        monkeypatch.setattr(f"strop.tuning.{module}.MOST_ROUNDS", 40)
    return toy_backend.install(monkeypatch)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.tuning.json"
