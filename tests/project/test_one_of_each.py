"""Knowledge that must stay in one place."""

import ast
from pathlib import Path

import crossrig
from crossrig.cases.suite import all_suites

ROOT = Path(__file__).parents[2]
HARNESS = Path(crossrig.__file__).parent
SAME_WORD = {
    ("cli/__init__.py", "params"): "a command",
    ("cli/project_file.py", "params"): "a key of the settings",
    ("diagnosis/dialect_hints.py", "broadcast"): "a key of a dialect",
    ("packing/requirements.py", "tests"): "a group of a project's dependencies",
    ("subjects/python/project.py", "tests"): "a folder of a project's",
    ("reach/gcov.py", "functions"): "a key of gcov's",
    ("reports/junit.py", "tests"): "an attribute of JUnit's",
}


def test_no_suites_name_is_compared_or_looked_up_outside_the_suites():
    found = []
    for path in HARNESS.rglob("*.py"):
        if "suites" in path.relative_to(HARNESS).parts:
            continue
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Compare | ast.Subscript | ast.List | ast.Tuple | ast.Set):
                texts = [n.value for n in ast.iter_child_nodes(node) if isinstance(n, ast.Constant)]
                name = str(path.relative_to(HARNESS))
                found += [(name, text) for text in texts if text in all_suites()]
    assert [each for each in found if each not in SAME_WORD] == []


def test_at_most_three_modules_are_loose():
    assert sorted(p.name for p in HARNESS.glob("*.py")) == [
        "__init__.py",
        "__main__.py",
        "plugin.py",
    ]


def test_text_is_decoded_in_one_place():
    sources = [
        path for folder in ("harness", "rpc", "devices") for path in (ROOT / folder).rglob("*.py")
    ]
    assert len(sources) > 100
    assert [path for path in sources if "utf-8-sig" in path.read_text()] == []
