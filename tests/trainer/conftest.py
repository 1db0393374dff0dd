import pytest

from swrouter_trainer import calls, fit, frozen
from tests.trainer.data import WINDOW, scored


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr(calls, "_WAITS", (0, 0, 0))
    monkeypatch.setattr(frozen, "_FEWEST_STEPS", 40)


@pytest.fixture(scope="session")
def experts(tmp_path_factory):
    """A checkpoint for `scored()`, with the default settings. Each expert costs twice the one before."""
    rows = scored(costs={"coder": 0.001, "cook": 0.002, "guide": 0.004})
    return fit(rows, out=tmp_path_factory.mktemp("experts"), window=WINDOW)
