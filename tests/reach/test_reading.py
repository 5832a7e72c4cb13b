"""Outlines, references and conditions, with no compiler."""

import pytest

from crossrig.lab.diverse import built_in_choice, fewest
from crossrig.reach.conditions import is_of_the_cpu, truth_of
from crossrig.reach.layout_tests import layout_tests
from crossrig.reach.outline import outline_of
from crossrig.reach.references import in_use
from crossrig_devices.targets import TARGETS
from crossrig_devices.typed_files import decode


def is_used(name, *texts, cxx=False):
    """Whether the function `root` leads to the definition that has the token `name`."""
    units = [outline_of(text, cxx=cxx).definitions for text in texts]
    used = in_use(units, ["root"])
    (definition,) = [each for unit in units for each in unit if name in each.uses]
    return definition in used


HELPER = "static int helper(void) { return MARK; }\n"


@pytest.mark.parametrize(
    "text",
    [
        "int root(void) { return helper(); }",
        "#define CALL() helper()\nint root(void) { return CALL(); }",
        "#define CALL(x) hel##x()\nint root(void) { return CALL(per); }",
        "static int (*const table[])(void) = {helper};\nint root(void) { return table[0](); }",
        "static fn table[] = {helper};\nint root(void) { return table[0](); }",
        'CROSSRIG_EXPORT("x", helper)\nint other(void) { return 0; }',
        "__attribute__((constructor)) static void early(void) { helper(); }",
        "#define KERNEL(x) int x(void) { return helper(); }\nKERNEL(root)",
        'int root(void) __attribute__((ifunc("helper")));',
        "#if A\nint root(int a) {\n#else\nint root(long a) {\n#endif\nreturn helper(); }",
        "int root(void) { /* } */ char c = '}'; puts(\"}\"); return helper(); }",
    ],
)
def test_every_way_to_reach_a_function_counts(text):
    assert is_used("MARK", HELPER + text)


@pytest.mark.parametrize(
    "text",
    [
        "int root(void) { return 0; /* helper() */ }\nint other(void) { return helper(); }",
        "enum e other(void);\nenum e other(void) { return helper(); }\nint root(void) {}",
        "#define CALL() helper()\nint root(void) { return 0; }",
        "static fn table[] = {helper};\nint root(void) { return 0; }",
    ],
)
def test_a_function_that_nothing_leads_to_is_not_in_use(text):
    assert not is_used("MARK", HELPER + text)


def test_only_names_that_are_not_static_reach_another_source():
    caller = "int helper(void);\nint root(void) { return helper(); }"
    assert is_used("MARK", caller, HELPER.removeprefix("static "))
    assert not is_used("MARK", caller, HELPER)


def test_cxx_code_that_runs_unasked_is_in_use():
    assert is_used("MARK", HELPER + "namespace a { static int x = helper(); }", cxx=True)
    assert is_used("MARK", HELPER + "int A::what() const { return helper(); }", cxx=True)


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_branches_keep_their_lines_through_comments_and_continuations(ending):
    lines = [
        "\ufeff/* a",
        "#if no */",
        "#if A && \\",
        "  B",
        "x",
        "# elif C // c",
        "#else",
        "#endif",
    ]
    _, *branches = outline_of(decode(ending.join(lines).encode())).branches
    assert [(each.line, each.end, each.directive) for each in branches] == [
        (3, 6, "#if A && B"),
        (6, 7, "#elif C"),
        (7, 8, "#else of #if A && B"),
    ]


class Macros:
    def is_defined(self, macro):
        return None if is_of_the_cpu(macro) else macro == "YES"

    def values(self, macro):
        return {0} if self.is_defined(macro) is False else None


@pytest.mark.parametrize(
    ("condition", "truth"),
    [
        ("defined(__AVX2__)", None),
        ("defined(_WIN32) && defined(__AVX2__)", False),
        ("defined _WIN32 || __ARM_NEON", None),
        ("!defined(YES) && __riscv_vector", False),
        ("(_MSC_VER >= 1900) && __SSE2__", False),
        ("!(NO && __VSX__)", True),
        ("!NO == __SSE2__", None),
        ("NO ? 0 : __VX__ && 0", None),
        ("(", None),
    ],
)
def test_a_condition_is_known_only_if_no_cpu_could_change_it(condition, truth):
    assert truth_of(condition, Macros()) is truth


def test_a_builds_switch_for_a_feature_is_of_the_cpu_but_one_against_it_is_not():
    assert all(map(is_of_the_cpu, ["HAVE_AVX2", "ZLIB_USE_ARM_NEON", "ENABLE_SSE41"]))
    assert not any(map(is_of_the_cpu, ["NO_USE_NEON", "HAVE_NO_AVX", "HAVE_UNISTD_H", "HAS_ASSET"]))


def test_a_stretch_of_lines_can_be_excused():
    text = "a\n// LCOV_EXCL_START\nb\n// LCOV_EXCL_STOP\nc\nd // LCOV_EXCL_LINE"
    assert outline_of(text).excused == {2, 3, 4, 6}


def test_the_fewest_have_everything_and_none_is_needless():
    assert fewest({"a": {1, 2, 3, 4}, "b": {1, 2, 5}, "c": {3, 4, 6}, "d": set()}) == ["b", "c"]


def test_diverse_has_every_feature_and_oddity_in_few_devices():
    chosen = built_in_choice(TARGETS["x86_64"])
    cpus = [cpu for target in TARGETS.values() for cpu in target.cpus]
    ours = [cpu for _, cpu in chosen if cpu]
    assert {f for cpu in ours for f in cpu.features} == {f for cpu in cpus for f in cpu.features}
    assert {cpu for cpu in cpus if cpu.quirk} <= set(ours)
    assert {quirk for target, _ in chosen for quirk in target.float_quirks} == {"x87", "legacy-nan"}
    assert {target.tags for target, _ in chosen} == {target.tags for target in TARGETS.values()}
    assert len(chosen) <= 12


@pytest.mark.parametrize(
    ("code", "asked"),
    [
        ("if (sizeof(long) == 4) f();", ["word size"]),
        ("if (8 != sizeof(unsigned long int)) f();", ["word size"]),
        ("if (sizeof(const char *) < sizeof(int64_t)) f();", ["word size"]),
        ("if (sizeof(size_t) * 8 == 32) f();", ["word size"]),
        ("switch (sizeof(void *)) { case 4: f(); }", ["word size"]),
        ("if (0x7fffffffffffffffL == 0x7fffffff) f();", ["word size"]),
        ("if (sizeof(long long) == 8 || n < 8 * sizeof(long) || sizeof(long) << 4) f();", []),
        ("if (sizeof(long) > 4 * n || n + 4 > sizeof(size_t)) f();", []),
        ('_Static_assert(sizeof(long) >= 4, "");', []),
        ("int one = 1; if (*(char *)&one) f();", ["byte order"]),
        ("const union { uint32_t u; uint8_t c[4]; } one = { 1 };", ["byte order"]),
        ("if (__bswap_32 (1) == 1) f();", ["byte order"]),
        ("if constexpr (std::endian::native == std::endian::big) f();", ["byte order"]),
        ("int one = 1; setsockopt(s, 6, 1, (char *)&one, 4);", []),
    ],
)
def test_code_that_asks_for_the_word_size_or_the_byte_order(code, asked):
    assert [what for _, what in layout_tests(code)] == asked
