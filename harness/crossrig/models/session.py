"""Session: one model at work on a device."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from crossrig.calls.wire import Arguments, Keyword
from crossrig.core.dtypes import Array
from crossrig.core.errors import CallError, Error, InputError
from crossrig.params import save_param_dict

if TYPE_CHECKING:
    from crossrig.calls.device import Library

Tensors = Mapping[str, ArrayLike]
Call = tuple[str, Arguments]


def _words(words: Iterable[str]) -> str:
    listed = list(words)
    for word in listed:
        if not isinstance(word, str) or "\0" in word:
            raise InputError(f"expected a name, not {word!r:.80}")
    return "".join(f"{word}\0" for word in listed)


def _named(mapping: Tensors | None, keywords: Tensors) -> Tensors:
    if mapping is None:
        return keywords
    if not isinstance(mapping, Mapping):
        raise InputError("pass tensors by name, as keywords or as one mapping")
    if twice := mapping.keys() & keywords.keys():
        raise InputError(f"tensor {min(twice)!r} is given twice")
    return {**mapping, **keywords}


class Session:
    """A model's params, backends and contexts, all held by the device. `Library.session` opens one.

    The device checks each call, and refuses with CallError. A refused call changes nothing.
    """

    def __init__(self, lib: "Library", model: str) -> None:
        self.model = model
        self._lib = lib.options(errors="raise")
        try:
            function, arguments = opening(model)
            self._number = self._lib.call(function, *arguments)
        except CallError as error:
            if error.reason:  # With no reason from the device, the export itself is missing.
                raise
            raise CallError(
                f"there is no model {model!r} on {lib.device.name}: the artifact has none. "
                "Build it with crossrig.build(models=...)."
            ) from None
        self._lib = self._lib.pinned()

    def __repr__(self) -> str:
        return f"<Session of {self.model!r} on {self._lib.device.name}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Frees its memory on the device. The end of the lease does so too."""
        with contextlib.suppress(Error):  # Each error here means that it is gone already.
            self._call("end")

    def load_params(
        self,
        params: bytes | bytearray | memoryview | str | os.PathLike[str] | Tensors,
        *,
        partial: bool = False,
    ) -> None:
        """Replaces every param, or with `partial` those given, from a TVM blob, file or mapping."""
        if isinstance(params, Mapping):
            params = save_param_dict(params)
        elif isinstance(params, str | os.PathLike):
            try:
                params = Path(params).read_bytes()
            except (OSError, ValueError) as error:
                raise InputError(f"cannot read params for {self.model!r}: {error}") from None
        elif not isinstance(params, bytes | bytearray | memoryview):
            raise InputError(f"params are bytes, a path or a mapping, not {type(params).__name__}")
        self._call("load_params", params, bool(partial))

    def save_params(self) -> bytes:
        """Every param, as a TVM blob that the device writes."""
        return bytes(self._call("save_params"))

    def set_backends(self, *backends: str, overrides: Mapping[str, str] | None = None) -> None:
        """Lists "cpu", "simd" and "train", best first. The session must then be prepared again.

        `overrides` maps a node's name, or an op such as "MatMul", to a backend to try first.
        """
        if not isinstance(overrides, Mapping | None):
            raise InputError(f"overrides map nodes or ops to backends; this is {overrides!r:.80}")
        pairs = (word for pair in (overrides or {}).items() for word in pair)
        self._call("set_backends", _words(backends), _words(pairs))

    def prepare(self) -> None:
        """Gives each node the first backend that takes it, and makes those backends' contexts."""
        self._call("prepare")

    def run(self, inputs: Tensors | None = None, /, **named: ArrayLike) -> dict[str, Array]:
        return dict(self._call("run", _named(inputs, named)))

    def trace(self, inputs: Tensors | None = None, /, **named: ArrayLike) -> dict[str, Array]:
        """Like `run`, but returns each node's result, by the node's name and in order."""
        return dict(self._call("trace", _named(inputs, named)))

    def train_prepare(
        self,
        loss: Literal["mse", "softmax_cross_entropy"] = "mse",
        optimizer: Literal["sgd", "adam"] = "sgd",
        learning_rate: float = 0.01,
        *,
        output: str | None = None,
        trainable: Iterable[str] | None = None,
        betas: tuple[float, float] = (0.9, 0.999),
        epsilon: float = 1e-8,
    ) -> None:
        """Like `prepare`, for `train`. It starts the optimizer afresh.

        `output` is needed if there are several. `trainable` is every float32 param by default.
        """
        try:
            beta1, beta2 = betas
            numbers = np.array([float(each) for each in (learning_rate, beta1, beta2, epsilon)])
        except (TypeError, ValueError):
            raise InputError("learning_rate and epsilon are numbers, and betas a pair") from None
        trained = _words([trainable] if isinstance(trainable, str) else trainable or ())
        if trainable is not None and not trained:
            raise InputError("trainable is empty. Leave it out to train every float32 param.")
        choices = [loss, optimizer, *([] if output is None else [output])]
        self._call("train_prepare", _words(choices), trained, numbers)

    def train(self, tensors: Tensors | None = None, /, **named: ArrayLike) -> float:
        """One step, on the inputs and the wanted values, which go under the output's name.

        Returns the loss before the step.
        """
        return float(self._call("train", _named(tensors, named)))

    @property
    def contexts(self) -> dict[str, list[str]]:
        """Each backend that has a context on the device now, with the ops of its partial graph."""
        return {backend: list(nodes.values()) for backend, nodes in self._partial_graphs()}

    @property
    def placement(self) -> dict[str, str]:
        """The backend of each node, by the node's name."""
        return {name: backend for backend, nodes in self._partial_graphs() for name in nodes}

    def _partial_graphs(self) -> Iterator[tuple[str, dict[str, str]]]:
        for backend, text in self._call("contexts").items():
            words = text.tobytes().decode().split("\0")[:-1]
            yield backend, dict(zip(words[::2], words[1::2], strict=True))

    def _call(self, method: str, *args: Any) -> Any:
        return self._lib.call(f"crossrig.model.{method}", self._number, *args)


def opening(model: str) -> Call:
    """The call that opens a session, and gives its number."""
    return "crossrig.model.open", (_words([model]),)


def call_of(session: Session | Array, method: str, *args: Any, **named: ArrayLike) -> Call:
    """The call that a method makes, for whoever sends many at once. A number may name a session."""
    number = session._number if isinstance(session, Session) else session
    keywords = (Keyword(name, value) for name, value in named.items())
    return f"crossrig.model.{method}", (number, *args, *keywords)
