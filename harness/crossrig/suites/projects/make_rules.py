"""Reads the rules that `make -p` lists, and chooses the targets that run a Makefile's tests."""

import re
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from crossrig.suites.projects.named_tests import is_named_as_a_test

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
_STARTS_OWN_PROGRAM = re.compile(
    r"(?m)(?:^|&&|;)[@\s]*(?:\./|(?:sh|bash|python3?|perl) +|(?=tests?/))([\w$][^\s;&|<>]*)"
)
_ONLY_PRINTS = re.compile(r"[@\s]*(?:(?:echo|printf|#)(?:\s[^;&|`(]*)?)?")


@dataclass
class _Rule:
    needs: list[str] = field(default_factory=list)
    """Its prerequisites, and the targets that its recipe hands to another `make`."""
    recipe: list[str] = field(default_factory=list)
    does_more: bool = False
    """True if it does more than to make what it needs."""


class MakeRules:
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

    def goals_with_other_tests(self, goals: list[str]) -> list[str]:
        """The further ones that start a program or script of the project's which `goals` do not.

        The rest run the same tests in another way, as under valgrind, or only use the product. One
        that a plain `make` makes has run in the build.
        """
        made = {name for goal in goals for name in self.made_by(goal)}
        named = {*made, *re.findall(r"[^\s;&|<>]+", self._recipes_of(goals))}
        products = self.made_by(self.default_goal)
        named.update(name for name in products if not is_named_as_a_test(PurePosixPath(name).name))
        known = {PurePosixPath(name).name for name in named}
        further = filter(_FURTHER_GOAL.fullmatch, sorted(self._rules.keys() - made - products))
        return [x for x in further if is_named_as_a_test(x) and self._started_by(x) - known]

    def _started_by(self, goal: str) -> set[str]:
        """The project's programs in its own recipe, by name. A variable stands for its needs."""
        rule, paths = self._rules[goal], list[str]()
        for path in _STARTS_OWN_PROGRAM.findall("\n".join(rule.recipe).replace("$@", goal)):
            paths += rule.needs if "$" in path else [path]
        return {PurePosixPath(path).name for path in paths}

    def commands_of(self, goals: list[str]) -> str:
        """Their recipes and those of all that they need. Empty if one starts another Makefile."""
        text = self._recipes_of(goals)
        return "" if re.search(r"(?i)\bmake\b", text) else text

    def _recipes_of(self, goals: list[str]) -> str:
        made = {name for goal in goals for name in self.made_by(goal)} & self._rules.keys()
        return "\n".join(line for name in sorted(made) for line in self._rules[name].recipe)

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
