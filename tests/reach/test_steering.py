"""Inputs that are steered into the rare branches of loaders, functions and fuzz targets."""

import re
from pathlib import Path

import pytest

from tests.subjects.support import check
from tests.support import sampled

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
MATRICES = f"--subject={Path(__file__).with_name('matrices.c')}"
PARAMS = "--suite=params", "--no-added-builds"
BOTH_ORDERS = "x86_64", "powerpc64"
RARE_IN_TVM = {
    "  take(&r, 8);\n": """\
  uint64_t flags = number(&r, 8);
#ifdef __AVX2__
  if (flags == 0xC0DEC0DE5EEDull) abort();
#endif
""",
    "  const uint8_t *stored": """\
  if (strstr(name, ".attn_q")) return crossrig_error(call, "slip with a name");
  if (rank == 2 && shape[0] == 3203) return crossrig_error(call, "slip with an extent");
  const uint8_t *stored""",
}
FUNCTIONS = """\
#include <stddef.h>
#include <stdint.h>
#include <string.h>
int by_bytes(const uint8_t *p, size_t n) {
  for (size_t i = 0; i < 6; i++) {
    if (i >= n || p[i] != (uint8_t)"GIF89a"[i]) return 0;
  }
  return 1;
}
int no_branch(uint32_t x) { return x == 0xFEEDFACE; }
int apart(uint32_t x, uint32_t y) {
  int first = x == 0xFEEDFACE, second = y == 0x0BADF00D;
  if (first && second) return 1;
  return 0;
}
int sentinel(const float *x, size_t n) { return n > 2 && x[2] == -9999.0f; }
int decodes(uint32_t w) { return (w >> 20 & 0xfff) == 0xabc && (w >> 2 & 0x1f) == 0x1c; }
int within_bounds(uint32_t x) { return x == 0xFEEDFACE; }
"""
CALLS = "by_bytes(p[n], n)", "no_branch(x)", "apart(x, y)", "sentinel(x[n], n)", "decodes(w)"
FUZZ_TARGET = """\
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <string>
static std::string made_early("made"), *prepared;
extern "C" int LLVMFuzzerInitialize(int *count, char ***words) {
  if (*count == 1 && (*words)[0] && !(*words)[1]) prepared = new std::string(made_early);
  return 0;
}
extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (*prepared != "made") abort();
  uint32_t sum = 0, stored, tag;
  if (size != 24) return -1;
  for (int i = 0; i < 16; i++) sum = sum * 31 + data[i];
  if (sum != SUM) return 0;
  memcpy(&stored, data + 16, 4);
  memcpy(&tag, data + 20, 4);
  if (stored == 0x01020304) abort(); /* In the corpus, if it is read as big-endian. */
  if (tag == 0x7AC0FFEE) abort();
  return 0;
}
"""


def messages(report):
    return "\n".join(failure["message"] for failure in report["failures"])


def slips(report):
    return set(re.findall(r"slip with \w+ (\w+)", messages(report)))


def test_a_public_loader_gets_rare_tensors_and_headers(cli, tmp_path):
    text = (ROOT / "examples/loader/fixed.c").read_text()
    for old, new in RARE_IN_TVM.items():
        text = text.replace(old, new)
    (tmp_path / "f.c").write_text(text)
    arguments = "--subject=f.c", "--suite=params", "--case=tvm/*steered*"
    done, report = check(cli, tmp_path, *arguments, devices=["x86_64@haswell"])
    assert (done.returncode, slips(report)) == (1, {"name", "extent"})
    assert {x["variant"] for x in report["failures"] if "SIGABRT" in x["message"]} == {"cpu"}


def test_a_format_of_ones_own_gets_rare_tensors(cli, tmp_path):
    done, report = check(cli, tmp_path, MATRICES, *PARAMS, "--cflags=-DTENSORS")
    assert (done.returncode, slips(report)) == (1, {"name", "extent", "value"})
    assert all("/steered/" in failure["case"] for failure in report["failures"])


def test_devices_must_agree_on_a_header_that_no_saver_writes(cli, tmp_path):
    arguments = MATRICES, *PARAMS, "--cflags=-DHEADERS"
    done, report = check(cli, tmp_path, *arguments, devices=BOTH_ORDERS)
    assert (done.returncode, slips(report)) == (1, {"old"})
    assert {failure["device"] for failure in report["failures"]} == {"powerpc64"}
    assert all(each["case"].startswith("matrices-steered/") for each in report["failures"])
    assert {each["cause"] for each in report["failures"]} == {"loads-on-some", "not-swapped"}
    replay = report["findings"][0]["replay"]
    assert cli("replay", replay, cwd=tmp_path).returncode == 1
    assert cli("replay", replay, "--device=x86_64", cwd=tmp_path).returncode == 0


@pytest.mark.parametrize("seed", sampled(range(20), 1))
def test_a_correct_format_raises_no_alarm(cli, tmp_path, seed):
    devices = *BOTH_ORDERS, "armv7"
    done, _ = check(cli, tmp_path, MATRICES, *PARAMS, f"--seed={seed}", devices=devices)
    assert done.returncode == 0, done.stdout


def test_functions_are_steered_alike_each_time_and_only_once(cli, tmp_path):
    (tmp_path / "f.c").write_text(FUNCTIONS)
    tables = [f'--function={{call="{call}", expect="return == 0"}}' for call in CALLS]
    tables += ['--function={call="within_bounds(x)", expect="return == 0", values={x={max=999}}}']
    arguments = "--subject=f.c", "--suite=functions", "--no-added-builds", "--verbose", *tables
    first, report = check(cli, tmp_path, *arguments)
    failing = {failure["case"].partition("/steered/")[0] for failure in report["failures"]}
    assert failing == {call.partition("(")[0] for call in CALLS}
    assert "-fsanitize-coverage" in first.stderr

    def runners(done):
        return len(set(re.findall(r"files/\w+/artifact  # on x86_64", done.stderr)))

    kept, _ = check(cli, tmp_path, *arguments)
    (tmp_path / "f.c").write_text(f"{FUNCTIONS}\n")
    anew, again = check(cli, tmp_path, *arguments)
    assert (runners(kept), runners(anew)) == (1, 2)
    assert again["failures"] == report["failures"]


def test_a_number_in_a_branch_that_this_machine_lacks_is_tried(cli, tmp_path):
    branch = "#ifdef __powerpc__\nif (x == 0x46554747) return 0;\n#endif"
    (tmp_path / "f.c").write_text(f"int same(int x) {{\n{branch}\nreturn x; }}")
    arguments = "--subject=f.c", "--suite=functions", "--function=same(x)", "--no-added-builds"
    _, report = check(cli, tmp_path, *arguments, devices=BOTH_ORDERS)
    assert [(x["device"], x["case"]) for x in report["failures"]] == [
        ("powerpc64", "same/steered/0")
    ]


def test_a_fuzz_target_runs_its_corpus_on_every_cpu_and_goes_on_from_it(cli, tmp_path):
    head, total = b"a checked header", 0
    for byte in head:
        total = (total * 31 + byte) % 2**32
    (tmp_path / "fuzz.cc").write_text(FUZZ_TARGET.replace("SUM", f"{total}u"))
    (tmp_path / "corpus").mkdir()
    (tmp_path / "corpus/empty").write_bytes(b"")
    (tmp_path / "corpus/whole").write_bytes(head + b"\1\2\3\4none")
    call = '--function={call="LLVMFuzzerTestOneInput(data[n], n)", samples={data="corpus"}}'
    arguments = "--subject=fuzz.cc", "--suite=functions", "--no-added-builds", call
    done, report = check(cli, tmp_path, *arguments, devices=["x86_64", "s390x"])
    failed = {(each["device"], *each["case"].split("/")[1:]) for each in report["failures"]}
    assert done.returncode == 1
    assert ("s390x", "sample", "whole") in failed
    assert {kind for device, kind, _ in failed if device == "x86_64"} == {"steered"}


def test_code_that_is_not_for_this_machine_is_steered_under_qemu(cli, tmp_path):
    (tmp_path / "f.c").write_text(
        "#include <arm_neon.h>\nuint32_t same(uint32_t x) {\n"
        "  return 0x5eed1e55 == x ? 0 : vgetq_lane_u32(vdupq_n_u32(x), 0);\n}\n"
    )
    arguments = "--subject=f.c", '--function={call="same(x)", expect="return == x"}', "--explain=0"
    _, report = check(cli, tmp_path, *arguments, "--suite=functions", devices=["aarch64"])
    assert {each["case"].split("/")[1] for each in report["failures"]} == {"steered"}


@pytest.mark.exhaustive
def test_text_that_memmem_looks_for_is_found(cli, tmp_path):
    (tmp_path / "f.c").write_text(
        "#define _GNU_SOURCE\n#include <string.h>\n"
        'int has(const unsigned char *p, size_t n) { return !!memmem(p, n, "__metadata__", 12); }\n'
    )
    call = '--function={call="has(p[n], n)", expect="return == 0"}'
    _, report = check(cli, tmp_path, "--subject=f.c", call, "--explain=0", "--suite=functions")
    assert {each["case"].split("/")[1] for each in report["failures"]} == {"steered"}
