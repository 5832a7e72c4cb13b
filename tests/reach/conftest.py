import pytest


@pytest.fixture(autouse=True)
def added_builds(monkeypatch):
    """The default, which the other tests turn off."""
    monkeypatch.delenv("CROSSRIG_ADDED_BUILDS")
