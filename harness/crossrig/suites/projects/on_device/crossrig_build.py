"""Calls a project's build backend, on the target's own Python.

    python crossrig_build.py HOOK BACKEND FOLDER [BACKEND-PATH...]

The answer is written to FOLDER/answer.json.
"""

import importlib
import json
import sys
from pathlib import Path

if __name__ == "__main__":
    hook, name, folder, *backend_path = sys.argv[1:]
    sys.path[:1] = [str(Path(path).absolute()) for path in backend_path]
    module, _, inner = name.partition(":")
    backend = importlib.import_module(module)
    for attribute in filter(None, inner.split(".")):
        backend = getattr(backend, attribute)
    if hook == "build_wheel":
        answer = backend.build_wheel(folder)
    else:
        answer = getattr(backend, hook, list)()
    Path(folder, "answer.json").write_text(json.dumps(answer))
