from tests.remote.fixtures import rig  # noqa: F401
