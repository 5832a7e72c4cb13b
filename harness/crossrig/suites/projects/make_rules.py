"""Reads the rules that `make -p` lists, and chooses the targets that run a Makefile's tests."""

import re
from dataclasses import dataclass, field

_SORTS = "unit", "self", "integration", "functional", "regression"
_TEST_GOALS = (
    *("check", "test", "tests", "run-tests", "run_tests", "runtests"),
    *(
        f"{sort}{gap}{end}"
        for sort in _SORTS
        for gap in ("", "-", "_")
        for end in ("test", "tests")
    ),
    *(f"{start}{gap}{sort}" for sort in _SORTS for start in ("test", "check") for gap in "-_"),
)
_FURTHER_GOAL = re.compile(r"(test|check)s?[-_][\w-]+|[\w-]+[-_](test|check)s?")
"""Such as test-valgrind or arm-test, which often need other tools or machines."""
_HEADING = re.compile(r"([^\s#:=]+)::?(?!=)(.*)")
_SETS_A_VARIABLE = re.compile(r"\s*\S+ [:+?]*= ?.*")
_ONLY_CALLS_MAKE = re.compile(r"[@+\s]*(?:\$[({]MAKE[)}]|make)((?:\s+\w[\w.-]*)+)\s*")
_ONLY_PRINTS = re.compile(r"[@\s]*(?:(?:echo|printf|#)(?:\s[^;&|`(]*)?)?")


@dataclass
class _Rule:
    needs: list[str] = field(default_factory=list)
    """Its prerequisites, and the targets that its recipe hands to another `make`."""
    recipe: list[str] = field(default_factory=list)
    does_more: bool = False
    """True if it does more than to make what it needs."""


class Rules:
    def __init__(self, listing: str) -> None:
        default = re.search(r"(?m)^\.DEFAULT_GOAL := (.*)$", listing)
        self.default_goal = default[1] if default else ""
        self._rules: dict[str, _Rule] = {}
        rule = _Rule()
        for line in listing.rpartition("\n# Files\n")[2].splitlines():
            if line.startswith("\t"):
                rule.recipe.append(line)
                if called := _ONLY_CALLS_MAKE.fullmatch(line):
                    rule.needs += called[1].split()
                elif not _ONLY_PRINTS.fullmatch(line):
                    rule.does_more = True
            elif heading := _HEADING.fullmatch(line):
                rule = self._rules.setdefault(heading[1], _Rule())
                if _SETS_A_VARIABLE.fullmatch(heading[2]):  # It holds for what it needs too.
                    rule.does_more = True
                else:
                    rule.needs += [name for name in heading[2].split() if name != "|"]
            elif not line:
                rule = _Rule()

    def named_as_tests(self) -> list[str]:
        """Not a name that only .PHONY lists, or a folder that is a prerequisite."""
        rules = {goal: self._rules.get(goal, _Rule()) for goal in _TEST_GOALS}
        return [goal for goal, rule in rules.items() if rule.needs or rule.recipe]

    def test_goals(self) -> list[str]:
        """Without each that would only repeat what those before it have made."""
        goals: list[str] = []
        made: set[str] = set()
        for goal in self.named_as_tests():
            if not goals or not self._only_repeats(goal, made):
                goals.append(goal)
                made |= self.made_by(goal)
        return goals

    def further_goals(self, goals: list[str]) -> list[str]:
        """The phony targets that are named like tests, and that `goals` do not make."""
        made = {name for goal in goals for name in self.made_by(goal)}
        phony = self._rules.get(".PHONY", _Rule()).needs
        named = filter(_FURTHER_GOAL.fullmatch, sorted(set(phony) & self._rules.keys()))
        return [goal for goal in named if not self._only_repeats(goal, made)]

    def commands_of(self, goals: list[str]) -> str:
        """Their recipes and those of all that they need. Empty if one starts another Makefile."""
        made = {name for goal in goals for name in self.made_by(goal)} & self._rules.keys()
        text = "\n".join(line for name in sorted(made) for line in self._rules[name].recipe)
        return "" if re.search(r"(?i)\bmake\b", text) else text

    def made_by(self, goal: str) -> set[str]:
        """The goal, and every target that it needs."""
        found, waiting = {goal}, [goal]
        while waiting:
            needed = set(self._rules.get(waiting.pop(), _Rule()).needs) - found
            found |= needed
            waiting += needed
        return found

    def _only_repeats(self, goal: str, made: set[str]) -> bool:
        rule = self._rules[goal]
        return goal in made or not (rule.does_more or set(rule.needs) - made - {"all"})
