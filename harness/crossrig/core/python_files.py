"""Loads a Python file or module that a user has named."""

import functools
import importlib
import importlib.util
import sys
from pathlib import Path
from typing import Any


@functools.cache
def load_module(place: str) -> Any:
    """`place` is a module's name, or a path that ends in .py. Raises whatever its code does."""
    if not place.endswith(".py"):
        return importlib.import_module(place)
    path = Path(place).absolute()
    found = importlib.util.spec_from_file_location(f"crossrig_file_{path.stem}", path)
    assert found
    assert found.loader
    if str(path.parent) not in sys.path:  # As for a script, the modules beside it can be imported.
        sys.path.append(str(path.parent))
    sys.modules[found.name] = module = importlib.util.module_from_spec(found)
    found.loader.exec_module(module)
    return module
