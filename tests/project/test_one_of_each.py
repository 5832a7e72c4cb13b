"""Knowledge that must stay in one place."""

import ast
import re
from collections import Counter
from pathlib import Path

import crossrig
from crossrig.cases.suite import all_suites

ROOT = Path(__file__).parents[2]
HARNESS = Path(crossrig.__file__).parent
SOURCES = {
    path: path.read_text()
    for folder in ("harness", "rpc", "devices")
    for path in (ROOT / folder).rglob("*.py")
}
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


def files_with(pattern):
    assert len(SOURCES) > 100
    return sorted(path.name for path, text in SOURCES.items() if re.search(pattern, text))


def test_text_is_decoded_in_one_place():
    detecting = r"(?i)utf.8.sig|decode\(.utf.(16|32)|detect_encoding|codecs\.BOM"
    assert files_with(detecting) == ["typed_files.py"]


def test_one_function_starts_the_hosts_programs():
    starting = (
        r"subprocess\.(run|Popen|call|check_\w+)\(|os\.(system|popen|posix_spawnp?|exec\w+)\("
    )
    assert files_with(starting) == [
        "compile.py",  # It stands in for a compiler, and is itself one of the logged commands.
        "guard.py",  # `host_programs` is built on it.
        "host_process.py",  # The agent starts a device's programs with it.
        "sanitizers.py",  # A part of compile.py.
        "stand_in.py",  # As compile.py.
    ]


def test_no_two_classes_of_the_failure_pipeline_share_a_name():
    folders = [HARNESS / name for name in ("cases", "check", "diagnosis", "suites")]
    texts = (text for path, text in SOURCES.items() if any(map(path.is_relative_to, folders)))
    names = Counter(name for text in texts for name in re.findall(r"(?m)^class ([A-Z]\w*)", text))
    assert [name for name, count in names.items() if count > 1] == []
