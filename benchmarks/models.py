"""What the simd backend gains, and what broadcasting costs, on this machine's own CPU.

Each model is a long chain of one op, so that the device's work outweighs the call.
"""

import platform
import time

import numpy as np

import crossrig

ROWS, COLUMNS, ROUNDS = 64, 64, 40


def chain(op, length, other_shape):
    graph = crossrig.Graph()
    value, other = graph.input("x", ("rows", COLUMNS)), graph.input("other", other_shape)
    for _ in range(length):
        value = graph.op(op, value, other)
    graph.output("y", value)
    return graph


def main():
    x, identity = np.ones((ROWS, COLUMNS), np.float32), np.eye(COLUMNS, dtype=np.float32)
    cases = {
        "Add, compact": (chain("Add", 2000, ("rows", COLUMNS)), x),
        "Add, a row broadcast": (chain("Add", 2000, (crossrig.Any, COLUMNS)), x[:1]),
        "MatMul": (chain("MatMul", 50, identity.shape), identity),
    }
    with crossrig.Lab.open() as lab, lab.lease(platform.machine()) as device:
        models = {name: graph for name, (graph, _) in cases.items()}
        lib = device.load(crossrig.build(models=models, target=device.target))
        sessions = {(name, key): lib.session(name) for name in cases for key in ("cpu", "simd")}
        for (_, backend), session in sessions.items():
            session.set_backends(backend)
            session.prepare()
        best = dict.fromkeys(sessions, float("inf"))
        for _ in range(ROUNDS):
            for key, session in sessions.items():
                started = time.perf_counter()
                session.run(x=x, other=cases[key[0]][1])
                best[key] = min(best[key], time.perf_counter() - started)
    print(f"{lib.artifact.compiler}; best of {ROUNDS} interleaved rounds")
    for name in cases:
        print(f"{name}: simd is {best[name, 'cpu'] / best[name, 'simd']:.1f}× as fast as cpu")
    ratio = best["Add, a row broadcast", "simd"] / best["Add, compact", "simd"]
    print(f"Add on simd: compact is {ratio:.1f}× as fast as a row broadcast")


if __name__ == "__main__":
    main()
