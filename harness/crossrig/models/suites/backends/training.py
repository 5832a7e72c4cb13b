"""Training follows NumPy, and the same session then runs with what it learned."""

import functools
import itertools
from collections.abc import Iterator
from typing import get_args

import numpy as np

from crossrig.core.dtypes import Array
from crossrig.models.graph import Graph
from crossrig.models.session import Session, call_of
from crossrig.models.suites.backends import network
from crossrig.models.suites.backends.network import CLASSES, FEATURES, Loss, Network, Optimizer
from crossrig.models.suites.lockstep import Steps
from crossrig.models.suites.scenarios import (
    Scenario,
    ScenarioContext,
    expect,
    expect_close,
    expect_tensors,
    named,
    refused,
)
from crossrig.params import load_param_dict

_RATE = 0.02
_BATCHES = (8, 1, 5, 8, 8, 3)


def models() -> dict[str, Graph]:
    return {"network": network.graph()}


def _untrained(scenario: ScenarioContext) -> tuple[Session, dict[str, Array]]:
    session = scenario.open("network")
    params = {name: scenario.random(*shape) / 2 for name, shape in network.SHAPES.items()}
    session.load_params(params)
    return session, params


def _train_then_run(loss: Loss, optimizer: Optimizer, scenario: ScenarioContext) -> Steps:
    session, params = _untrained(scenario)
    judge = Network(params)
    session.set_backends("train")
    session.train_prepare(loss, optimizer, _RATE)
    expect(list(session.contexts), ["train"], "backends with contexts in training")
    for step, size in enumerate(_BATCHES):
        x = scenario.random(size, FEATURES)
        y = (
            scenario.random(size, CLASSES)
            if loss == "mse"
            else scenario.rng.integers(0, CLASSES, size)
        )
        (actual,) = (yield call_of(session, "train", x=x, y=y)).values()
        expected = judge.step(x, y, loss, optimizer, _RATE)
        expect_close(actual, np.array(expected), f"the loss at step {step}")

    session.set_backends("cpu")
    session.prepare()
    expect(list(session.contexts), ["cpu"], "backends with contexts after training")
    outputs = yield call_of(session, "run", x=x)
    expect_close(outputs["y"], judge.predict(x), "the trained network's output")
    for name, saved in load_param_dict(session.save_params()).items():
        expect_close(saved, judge.params[name], f"saved param {name!r}")


def calls_out_of_order_are_refused(scenario: ScenarioContext) -> None:
    session, _ = _untrained(scenario)
    x, y = scenario.random(2, FEATURES), scenario.random(2, CLASSES)
    with refused("run before prepare", "prepare"):
        session.run(x=x)
    with refused("train before train_prepare", "train_prepare"):
        session.train(x=x, y=y)
    with refused("train_prepare with only cpu", "set_backends", "'train'"):
        session.train_prepare()
    session.set_backends("train")
    with refused("prepare with only train", "set_backends", "'cpu'"):
        session.prepare()
    session.train_prepare()
    with refused("run while prepared for training", "training", "prepare"):
        session.run(x=x)
    session.set_backends("cpu")
    with refused("run after set_backends, with no prepare", "prepare"):
        session.run(x=x)
    session.prepare()
    with refused("train after prepare", "train_prepare"):
        session.train(x=x, y=y)


def a_refused_step_changes_no_param(scenario: ScenarioContext) -> None:
    session, params = _untrained(scenario)
    session.set_backends("train")
    session.train_prepare("softmax_cross_entropy")
    with refused("a class that does not exist", f"class {CLASSES}"):
        session.train(x=scenario.random(2, FEATURES), y=np.array([0, CLASSES]))
    expect_tensors(load_param_dict(session.save_params()), params)


def scenarios() -> Iterator[Scenario]:
    for loss, optimizer in itertools.product(get_args(Loss), get_args(Optimizer)):
        check = functools.partial(_train_then_run, loss, optimizer)
        yield Scenario(f"train with {loss} and {optimizer}, then run", check)
    yield from named(calls_out_of_order_are_refused, a_refused_step_changes_no_param)
