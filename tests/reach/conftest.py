import pytest


@pytest.fixture(autouse=True)
def defaults(monkeypatch):
    """The defaults, which the other tests turn off."""
    monkeypatch.delenv("CROSSRIG_ADDED_BUILDS")
    monkeypatch.delenv("CROSSRIG_STEER")
