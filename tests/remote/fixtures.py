import pytest


@pytest.fixture
def rig(request, tmp_path_factory, monkeypatch):
    """A fresh device of the class given as the parameter, with its client on the PATH."""
    with request.param(tmp_path_factory.mktemp("rig")) as rig:
        monkeypatch.setenv("PATH", rig.env["PATH"])
        yield rig
