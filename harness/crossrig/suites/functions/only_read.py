"""Finds the bytes that a chain's last call only reads, though its prototype lacks `const`.

They count as that call's output. But devices may write different bytes for the same values, as long
as all read them alike. So they are compared only if that call changes them, on either side.
"""

from collections.abc import Collection

import numpy as np

from crossrig.subjects.functions.signature import Signature
from crossrig.suites.functions.trial import Answers, TrialResult


def leaves_only_read(signature: Signature, actual: Answers, expected: Answers) -> set[str]:
    """Empty if nothing else would be left to compare."""
    last_crossing = {
        leaf: at
        for at, crossing in enumerate(signature.crossings)
        for variable in map(signature.variable, crossing.names)
        if variable.compared
        for leaf, _ in variable.leaves()
    }
    # A reference in Python has no crossings, and says itself what the buffer should hold.
    if not last_crossing or not any(result.sent for result in expected.values()):
        return set()

    def is_changed(leaf: str, result: TrialResult) -> bool:
        if not (result.sent and result.outputs and leaf in result.sent[last_crossing[leaf]]):
            return False
        return result.sent[last_crossing[leaf]][leaf].tobytes() != result.outputs[leaf].tobytes()

    results = [*actual.values(), *expected.values()]
    results = [each for each in results if len(each.sent) == len(signature.crossings)]
    found = {leaf for leaf in last_crossing if not any(is_changed(leaf, x) for x in results)}
    has_others = any(leaf not in found for x in signature.outputs for leaf, _ in x.leaves())
    return found if has_others else set()


def without_judging(leaves: Collection[str], answers: Answers) -> Answers:
    open_leaves = dict.fromkeys(leaves, np.array(True))
    return {
        trial: result._replace(undefined={**(result.undefined or {}), **open_leaves})
        for trial, result in answers.items()
    }
