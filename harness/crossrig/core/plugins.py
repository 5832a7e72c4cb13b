"""The one way to extend crossrig: four pluggy hooks.

A plugin is a module with functions marked `@crossrig.hookimpl`. An installed one is named in the
entry point group `crossrig`, as the built-in suites, operators, formats and causes are. A project
names its own with `--plugin`, or keeps the hooks in its conftest.py.

This layer lies beneath the types that the hooks return, so each layer checks its own as it asks
for them: see `registered`. A job lists its plugins, and workers and replays load that list.
"""

import functools
import hashlib
import importlib
import importlib.metadata
import re
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, Protocol, TypeVar

import pluggy

from crossrig.core.errors import InputError, describe_error
from crossrig.core.text import suggestion

hookimpl = pluggy.HookimplMarker("crossrig")
_hookspec = pluggy.HookspecMarker("crossrig")


class _Hooks(Protocol):
    @_hookspec
    def crossrig_suites(self) -> Iterable[Any]:
        """`Suite`s for `crossrig check`."""

    @_hookspec
    def crossrig_operators(self) -> Iterable[Any]:
        """`Operator`s. Each is tested wherever a subject has an export of its name."""

    @_hookspec
    def crossrig_params_formats(self) -> Iterable[Any]:
        """`ParamsFormat`s, for `--params`, `crossrig params` and `load_param_dict`."""

    @_hookspec
    def crossrig_causes(self, observation: Any) -> Iterable[Any]:
        """`Guess`es at a wrong output. Called for many outputs, to see which guess fits them."""


_HOOKS = [name for name in vars(_Hooks) if name.startswith("crossrig_")]
_DEFINES_A_HOOK = re.compile(rf"\b({'|'.join(_HOOKS)}|crossrig\.hookimpl)\b".encode())

_lock = threading.RLock()
_manager: pluggy.PluginManager | None = None
_registered: dict[str, Mapping[str, Any]] = {}
_sources: dict[str, bytes] = {}


class _Named(Protocol):
    @property
    def name(self) -> str: ...


_T = TypeVar("_T", bound=_Named)


def _plugins() -> pluggy.PluginManager:
    global _manager
    with _lock:
        if _manager is None:
            _manager = pluggy.PluginManager("crossrig")
            _manager.add_hookspecs(_Hooks)
            try:
                load(sorted(_installed(), key=lambda name: (not _is_built_in(name), name)))
            except BaseException:
                _manager = None  # A later call must not go on without the plugin.
                raise
        return _manager


@functools.cache
def _installed() -> frozenset[str]:
    return frozenset(point.module for point in importlib.metadata.entry_points(group="crossrig"))


def only_built_in_are_installed() -> bool:
    return all(map(_is_built_in, _installed()))


def _is_built_in(name: str) -> bool:
    return name.startswith("crossrig.") and not name.endswith(".py")


def load(names: Iterable[str], sources: Mapping[str, bytes] | None = None) -> None:
    """Each name is a module's, or a .py file's path. `sources` stands in for those files."""
    with _lock:
        for name in names:
            if _plugins().has_plugin(name):
                continue
            try:
                if name.endswith(".py"):
                    _sources[name] = (sources or {}).get(name) or Path(name).read_bytes()
                    module = _run_file(Path(name), _sources[name])
                else:
                    module = importlib.import_module(name)
            except (Exception, SystemExit) as error:
                raise InputError(
                    f"cannot load the plugin {name}: {describe_error(error)}"
                ) from None
            if not register(module, name):
                raise InputError(
                    f"the plugin {name} has no hook. Mark one of {', '.join(_HOOKS)} with "
                    "@crossrig.hookimpl."
                )


def register(module: ModuleType, name: str) -> bool:
    """Whether the module has hooks."""
    marked = [key for key, value in vars(module).items() if _is_marked(value)]
    for key in marked:
        if key not in _HOOKS:
            raise InputError(f"{name}: there is no hook {key}.{suggestion(key, _HOOKS)}")
    for key in vars(module).keys() & set(_HOOKS) - set(marked):
        raise InputError(f"{name}: {key} needs @crossrig.hookimpl above it")
    with _lock:
        manager = _plugins()
        if marked and not (manager.is_registered(module) or manager.has_plugin(name)):
            try:
                manager.register(module, name)
            except pluggy.PluginValidationError as error:
                manager.unregister(name=name)
                raise InputError(f"{name}: {' '.join(str(error).split())}") from None
            _registered.clear()
    return bool(marked)


def _is_marked(value: object) -> bool:
    return callable(value) and "crossrig_impl" in getattr(value, "__dict__", {})


def _run_file(path: Path, source: bytes) -> ModuleType:
    """Like pytest, this lets the file import its neighbours."""
    module = ModuleType(f"_crossrig_plugin_{hashlib.sha256(bytes(path)).hexdigest()[:12]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    exec(compile(source, path, "exec"), vars(module))
    return module


def conftest_with_hooks(folder: Path) -> list[str]:
    """The folder's conftest.py, if it names a hook. Any other is none of crossrig's business."""
    path = folder / "conftest.py"
    return [str(path)] if path.is_file() and _DEFINES_A_HOOK.search(path.read_bytes()) else []


def loaded() -> tuple[str, ...]:
    """The plugins that are not built in, as `load` takes them."""
    return tuple(name for name, _ in _plugins().list_name_plugin() if not _is_built_in(name))


def file_sources() -> dict[str, bytes]:
    """The text that was run of each plugin that is a file."""
    return dict(_sources)


def call(hook: str, **arguments: object) -> Iterator[Any]:
    """All that the plugins give, those registered last first."""
    for results in getattr(_plugins().hook, hook)(**arguments):
        yield from results


def registered(hook: str, kind: type[_T]) -> Mapping[str, _T]:
    """What a hook with no arguments gives, by name, with the built-in ones first."""
    if (known := _registered.get(hook)) is not None:
        return known
    with _lock:
        found: dict[str, _T] = {}
        owners: dict[str, str] = {}
        for implementation in getattr(_plugins().hook, hook).get_hookimpls():
            plugin = implementation.plugin_name
            try:
                items = list(implementation.function())
            except Exception as error:
                raise InputError(
                    f"{plugin}: {hook} gave no list: {describe_error(error)}"
                ) from None
            for item in items:
                if not isinstance(item, kind) or not getattr(item, "name", ""):
                    raise InputError(
                        f"{plugin}: {hook} gave {item!r:.80}, not a named {kind.__name__}"
                    )
                if item.name in found:
                    raise InputError(
                        f"{plugin} and {owners[item.name]} both have a {kind.__name__} named "
                        f"{item.name!r}. Rename one."
                    )
                found[item.name], owners[item.name] = item, plugin
        if not found:
            raise InputError("crossrig's entry points are missing. Install it again with pip.")
        _registered[hook] = found
        return found
