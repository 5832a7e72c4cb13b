"""Every setting of `check` and `test`. Each is a flag, and a key of pyproject.toml.

To add one, declare it here. Its value is `args.KEY`, and goes to the field of `Job` or `Project`
that has its name. `scripts/settings_tables.py` then brings the reference up to date.
"""

import dataclasses
import shlex
from pathlib import Path
from typing import Any

from crossrig.cli import key_values
from crossrig.cli.settings import Setting
from crossrig.core.kinds import (
    ANYTHING,
    BOOLEAN,
    PROFILE,
    SECONDS,
    SECONDS_OR_ZERO,
    TEXT,
    ValueKind,
    one_of,
    small_number,
    whole_number,
)
from crossrig.subjects.variants import Variant
from crossrig_devices.typed_files import Table

PATH = ValueKind(TEXT.type, TEXT.wanted, Path)
_FLAGS = ValueKind(str | list[str], "text in quotes, or a list of such")
_TEXT_OR_BOOLEAN = ValueKind(TEXT.type | bool, "true, false or text in quotes")

_LAB = "reference/lab-file.md"
_LEASES = "guides/shared-lab.md#leases"
_INCOMPLETE = "reference/commands.md#when-a-run-is-incomplete"
_SUBJECTS = "guides/subjects.md"
_PROJECTS = "reference/projects.md"
_KNOWN = "guides/known-failures.md"
_WHAT_RAN = "guides/what-ran.md"
_REPORTS = "reference/reports.md"

# fmt: off
GROUPS: dict[str, list[Setting]] = {
    "devices": [
        Setting("lab", TEXT, "FILE",
            "a lab file, or an etcd:// or hub:// URL; default: $CROSSRIG_LAB, or the built-in lab",
            variable="CROSSRIG_LAB", in_file=key_values.file_or_name, is_input=True, see=_LAB,
            once="A run has one lab: put the devices in one file, or run once for each."),
        Setting("agent", one_of("host", "device"), "", "where the lab's agents run", see=_LAB),
        Setting("device", TEXT, "SELECTOR",
            "a name, target, pool or tag, or several joined by and, or, not",
            many=True, see=_LAB),
        Setting("queue_timeout", SECONDS_OR_ZERO, "SECONDS", "how long to wait for a busy device",
            default=600.0, see=_LEASES),
        Setting("priority", small_number(), "N", "higher goes first in queues",
            default=0, see=_LEASES),
        Setting("allow_missing", BOOLEAN, "",
            "skip a device or compiler that is missing, instead of ending incomplete",
            see=_INCOMPLETE),
        Setting("jobs", small_number(1), "N",
            "workers on this machine; default: one for each core that emulates and each remote "
            "device, up to 16",
            short="-n"),
        Setting("tx", TEXT, "SPEC", "add an xdist worker, such as ssh=HOST or socket=HOST:PORT",
            many=True, see="guides/pytest.md#xdist"),
    ],
    "what to test": [
        Setting("suite", TEXT, "NAME", "a suite to run; default: all that apply",
            only="check", many=True),
        Setting("subject", TEXT, "FILE",
            "your sources, objects, libraries, finished artifacts or Python files; "
            "default: crossrig's reference runtime",
            only="check", many=True, nargs="+", in_file=key_values.matching_paths, is_input=True,
            see=_SUBJECTS),
        Setting("tvm", TEXT, "FILE.py:NAME", "a TVM IRModule, or a function that returns one",
            only="check", many=True, in_file=key_values.paths, see="guides/tvm.md"),
        Setting("function", ANYTHING, "CALL",
            "a plain function of the subject, such as 'dot(a[n], b[n], n)'",
            only="check", many=True, in_file=key_values.functions, see="guides/functions.md"),
        Setting("require", TEXT, "EXPORT", "fail if it is not exported",
            only="check", many=True, see=_SUBJECTS),
        Setting("dialect", ANYTHING, "RULE",
            "the library's rules: ggml, onnx, [EXPORT.]KEY=VALUE or FILE.toml",
            only="check", many=True, adds=True, in_file=key_values.dialect,
            see="guides/dialects.md"),
        Setting("model", TEXT, "PATH", "a model's file, or a folder of models",
            only="check", many=True, in_file=key_values.matching_paths, is_input=True,
            see="guides/runtimes.md"),
        Setting("against", TEXT, "DEVICE", "take its outputs as the expected ones",
            only="check", see="guides/runtimes.md"),
        Setting("params", TEXT, "FILE", "a checkpoint to load",
            only="check", many=True, in_file=key_values.matching_paths, is_input=True,
            see="reference/params.md"),
        Setting("allow_unsupported", BOOLEAN, "",
            "skip what the subject does not offer: tensors, models, or a dtype on some devices",
            only="check", see=_INCOMPLETE),
        Setting("plugin", TEXT, "MODULE", "a plugin: a module or a .py file",
            only="check", many=True, in_file=key_values.plugins, see="guides/plugins.md"),
        Setting("kind", TEXT, "KIND",
            "cmake, meson, autotools, make, pytest, cargo, go, programs or command; "
            "default: what the folder shows",
            only="test", see=_PROJECTS),
        Setting("command", TEXT, "LINE", "a line of shell that tests, as if on the target",
            only="test", see=_PROJECTS),
        Setting("compare", TEXT, "GLOB",
            "files that --command writes, or - for its output, which must agree between devices",
            only="test", many=True, field="compared_files", see=_PROJECTS),
        Setting("tolerance", TEXT, "BOUNDS",
            "for the floats that --compare meets, as in rtol=1e-4,atol=1e-9; default: rtol=1e-5",
            only="test", see=_PROJECTS),
        Setting("then", TEXT, "LINE", "runs on each device with the files of each one's --command",
            only="test", see=_PROJECTS),
        Setting("program", TEXT, "GLOB", "test programs, or their C sources",
            only="test", many=True, field="programs", see=_PROJECTS),
        Setting("label", TEXT, "REGEX", "only CTest's tests with such a label",
            only="test", short="-L", many=True, field="labels", see=_PROJECTS),
        Setting("exclude_label", TEXT, "REGEX", "leave out CTest's tests with such a label",
            only="test", many=True, field="excluded_labels", see=_PROJECTS),
    ],
    "building": [
        Setting("cflags", TEXT, "FLAGS", "for the compiler; write --cflags='-O3 -Iinc'",
            many=True, key_kind=_FLAGS, in_file=key_values.compiler_flags, see=_SUBJECTS),
        Setting("toolchain", TEXT, "NAME",
            "gcc, clang, zig, an Android NDK's folder or a compiler's command",
            in_file=key_values.toolchain, see=f"{_SUBJECTS}#toolchains"),
        Setting("link", one_of("static", "dynamic"), "", "how the subject is linked",
            only="check", default="static", see=_SUBJECTS),
        Setting("sanitize", BOOLEAN, "", "trap unaligned access and other undefined behaviour",
            see=_SUBJECTS),
        Setting("build_for_cpu", BOOLEAN, "",
            "compile for each CPU's own features, not once for its target",
            see="reference/cpus.md#builds"),
        Setting("variant", TEXT, "NAME",
            "test this build too: O0, O1, O3, clang, sanitize, threads, cpu, or one of your own",
            many=True, nargs="+", field="variants"),
        Setting("added_builds", BOOLEAN, "",
            "also test the builds that the sources call for: for a CPU's features, unoptimised, "
            "and with ThreadSanitizer; on by default",
            variable="CROSSRIG_ADDED_BUILDS",
            see="guides/variants.md#builds-that-are-added"),
        Setting("allow_unchecked_races", BOOLEAN, "",
            "accept threads whose races ThreadSanitizer cannot rule out, as with locks in assembly",
            see="guides/variants.md#threads"),
        Setting("variants", ValueKind(dict[str, dict[str, Any]], "a table for each variant"), "",
            "your own variants, each in a table `[tool.crossrig.variants.NAME]` of cflags, "
            "toolchain, link, sanitize and build_for_cpu",
            has_flag=False, shared=True, in_file=lambda tables, folder: _variants(tables, folder)),
        Setting("with", TEXT, "PACKAGE", "a Python requirement; for other kinds, a Debian package",
            many=True, field="packages", see=_PROJECTS),
        Setting("build_arg", TEXT, "FLAGS",
            "one word for cmake, meson, configure, make, cargo or go",
            only="test", many=True, field="build_args", see=_PROJECTS),
        Setting("build_dir", TEXT, "FOLDER", "a CMake build of your own",
            only="test", many=True, in_file=key_values.matching_paths, see=_PROJECTS),
        Setting("build", TEXT, "COMMAND", "makes the test programs, with $CC set for the target",
            only="test", field="build_command", see=_PROJECTS),
        Setting("exclude", TEXT, "GLOB", "files that the devices do not get",
            only="test", many=True, adds=True, field="excluded_files", see=_PROJECTS),
        Setting("include", TEXT, "GLOB", "files that the devices get, though git ignores them",
            only="test", many=True, adds=True, field="included_files", see=_PROJECTS),
    ],
    "running": [
        Setting("seed", whole_number(0), "N",
            "one seed gives the same cases on every device; default: 0", only="check"),
        Setting("profile", PROFILE, "", "with long, there are more cases", only="check"),
        Setting("timeout", SECONDS, "SECONDS", "for one case; default: 10, or 60 for Python",
            only="check"),
        Setting("timeout", SECONDS, "SECONDS", "for one test", only="test", default=600.0),
        Setting("steer", BOOLEAN, "",
            "search on this machine for inputs that reach more of each function and loader; "
            "on by default",
            only="check", variable="CROSSRIG_STEER", see=f"{_WHAT_RAN}#steered-inputs"),
        Setting("speeds", PATH, "FILE",
            "fail if a function is slower on a real device than this file says",
            only="check", in_file=key_values.path, is_input=True, see="guides/speed-gate.md"),
        Setting("update_speeds", BOOLEAN, "", "save the functions' times to the --speeds file",
            only="check", see="guides/speed-gate.md"),
        Setting("args", TEXT, "ARG", "what follows --: for pytest, or for each test program",
            only="test", many=True, has_flag=False, see=_PROJECTS),
        Setting("env", TEXT, "NAME=VALUE", "a variable for the tests; reports and logs hide VALUE",
            only="test", many=True, secret=True, see=_PROJECTS),
        Setting("retries", small_number(0), "N", "of a failed test", only="test", default=1),
        Setting("parallel", small_number(1), "N", "tests at once on a device",
            only="test", short="-j", default=1),
        Setting("explain", SECONDS_OR_ZERO, "SECONDS",
            "for experiments and traces that find a failure's line and cause; 0 turns them off",
            default=120.0, variable="CROSSRIG_EXPLAIN", see="reference/diagnosis.md#the-budget"),
        Setting("verbose", BOOLEAN, "", "log each command that is run, here and on devices",
            short="-v", see="reference/commands.md#seeing-what-is-run"),
        Setting("no_settings", BOOLEAN, "", "ignore pyproject.toml", has_key=False),
    ],
    "known failures and filters": [
        Setting("known", PATH, "FILE", "failures that are accepted for now",
            in_file=key_values.path, is_input=True, see=_KNOWN),
        Setting("update_known", BOOLEAN, "", "write the --known file from this run", see=_KNOWN),
        Setting("case", TEXT, "GLOB", "only the cases that match, with * and ?",
            many=True, see=_KNOWN),
        Setting("rerun", PATH, "RESULT.json", "only the cases that failed in a report",
            in_file=key_values.path, is_input=True, see=_KNOWN),
        Setting("shard", TEXT, "K/N", "only this share of the run, for `crossrig merge` to join",
            see="guides/ci.md#shards"),
        Setting("require_coverage", BOOLEAN, "",
            "end incomplete if any CPU-specific code never ran", see=_WHAT_RAN),
        Setting("only_differences", BOOLEAN, "",
            "set aside the failures that are the same on every device", see=_KNOWN),
    ],
    "reports": [
        Setting("json", PATH, "FILE", "the results, for programs",
            in_file=key_values.path, see=_REPORTS),
        Setting("junit", PATH, "FILE", "the results as JUnit XML",
            in_file=key_values.path, see=_REPORTS),
        Setting("html", PATH, "FILE", "one self-contained page",
            in_file=key_values.path, see=_REPORTS),
        Setting("markdown", PATH, "FILE", "a summary, as for $GITHUB_STEP_SUMMARY",
            in_file=key_values.path, see=_REPORTS),
        Setting("code_quality", PATH, "FILE", "each finding's line, for GitLab's merge requests",
            in_file=key_values.path, see=f"{_REPORTS}#annotations"),
        Setting("cases", PATH, "FILE", "every case and its status, as JSON lines",
            in_file=key_values.path, see=_REPORTS),
        Setting("coverage", PATH, "FILE", "the lines that ran in any cell, in lcov's format",
            in_file=key_values.path, see=_WHAT_RAN),
        Setting("findings", PATH, "FOLDER", "for the files that `crossrig replay` takes",
            default=Path("crossrig-findings"), in_file=key_values.path, see=_REPORTS),
        Setting("keep", TEXT, "GLOB", "files that tests write, to bring back beside the findings",
            only="test", many=True, field="kept_files", see=_PROJECTS),
        Setting("send", _TEXT_OR_BOOLEAN, "HUB",
            "send the results and reports to a hub; default: the one that is the lab",
            nargs="?", see="guides/hub.md#the-history"),
    ],
}
# fmt: on


def settings_of(command: str, group: str = "") -> list[Setting]:
    groups = [GROUPS[group]] if group else GROUPS.values()
    return [setting for settings in groups for setting in settings if setting.only in ("", command)]


def _variants(tables: dict[str, dict[str, Any]], folder: Path) -> list[Variant]:
    """A variant's keys are read as the settings of the same names are."""
    settings = {setting.key: setting for setting in settings_of("check")}
    keys = [field.name for field in dataclasses.fields(Variant) if field.name != "name"]
    variants = []
    for name, written in tables.items():
        table = Table(written, title=f"in the variant {name}, ").with_keys(keys)
        values = {key: settings[key].read(table, folder) for key in table.values}
        values["cflags"] = tuple(shlex.split(" ".join(values.get("cflags", ()))))
        variants.append(Variant(name, **values))
    return variants
