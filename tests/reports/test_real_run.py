"""Every report of one real run, read as its readers would."""

import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.reports.browser import chromium
from tests.subjects.support import EXAMPLES, check

pytestmark = pytest.mark.slow

MARKUP = r"</script><b>&amp;\x1b[31m\x07"
FILES = "--html=out/page.html", "--junit=junit.xml", "--markdown=summary.md"


def read_page(browser, path, **options):
    """Returns the page, and what it fetched or complained of."""
    page, events = browser.new_page(**options), []
    page.on("request", lambda request: events.append(request.url))
    page.on("console", lambda message: events.append(message.text))
    page.goto(path.as_uri())
    return page, [event for event in events if event != path.as_uri()]


def test_the_page_shows_the_matrix_findings_and_coverage(cli, tmp_path):
    subject = f"--subject={EXAMPLES / 'kernels/buggy.c'}"
    done, report = check(cli, tmp_path, subject, "--seed=3", *FILES, devices=("x86_64", "powerpc"))
    assert done.returncode == 1
    finding = next(each for each in report["findings"] if each["cause"] == "unsigned-char")
    with chromium() as browser:
        page, events = read_page(browser, tmp_path / "out/page.html")
        assert events == []
        assert page.title().startswith("FAIL: buggy.c")

        row = page.locator("#matrix tr", has_text="powerpc")
        counts = report["devices"][1]["suites"]["broadcast"]
        assert "big-endian 32-bit, emulated" in row.inner_text()
        assert f"{counts['failed']:,} failed" in row.locator(".failed").inner_text()

        card = page.locator("article", has_text="unsigned char")
        wrong = next(each for each in finding["example"]["rows"] if each["wrong"])
        cells = card.locator("tbody tr:has(.failed)").first.locator("td").all_inner_texts()
        keys = "index", "expected", "actual", "expected_bytes", "actual_bytes"
        assert [cell.strip() for cell in cells] == [wrong[key] for key in keys]
        assert card.locator("mark").first.inner_text() == wrong["actual_bytes"]
        assert card.locator("svg .wrong").first.bounding_box()["width"] >= 4
        assert finding["replay"] in card.inner_text()

        failing = page.locator("#coverage td.failed").evaluate_all("all => all.map(x => x.title)")
        assert sorted(title.partition(":")[0] for title in failing) == [
            "maximum int8",
            "subtract float32",
            "subtract int8",
        ]
        assert "unsigned" in page.locator("#traits tr.differs", has_text="char").inner_text()

        phone = {"viewport": {"width": 380, "height": 700}, "color_scheme": "dark"}
        page, _ = read_page(browser, tmp_path / "out/page.html", **phone)
        assert page.evaluate("document.documentElement.scrollWidth") <= 380

    suite = ElementTree.parse(tmp_path / "junit.xml").find("testsuite[@name='powerpc']")
    properties = {each.get("name"): each.get("value") for each in suite.iter("property")}
    device = report["devices"][1]
    assert properties["device"] == "powerpc"
    assert (properties["seed"], properties["emulated"]) == ("3", "true")
    assert properties["compiler"] == device["compiler"] != ""
    assert properties["artifact"] == device["artifact"] != ""
    assert int(suite.get("failures")) == len(suite.findall("testcase/failure"))
    assert finding["title"] in suite.find("testcase/failure").text
    assert finding["replay"] in (tmp_path / "summary.md").read_text()


def test_a_subjects_text_stays_text(cli, tmp_path):
    subject = shutil.copy(Path(__file__).with_name("hostile.c"), tmp_path / "<b>\x1b&.c")
    done, report = check(cli, tmp_path, f"--subject={subject}", *FILES)
    assert (done.returncode, report["verdict"]) == (1, "fail")
    exports = {name for finding in report["findings"] for name in finding["functions"]}
    assert exports == {"add", "multiply", "load_params_tvm"}

    files = "out/page.html", "junit.xml", "summary.md"
    for text in (done.stdout, done.stderr, *((tmp_path / name).read_text() for name in files)):
        assert text.replace("\n", "").isprintable()
    assert MARKUP in done.stdout
    assert not any(line.startswith("PASS") for line in done.stdout.splitlines())

    failures = ElementTree.parse(tmp_path / "junit.xml").iter("failure")
    assert any(MARKUP in failure.text for failure in failures)

    with chromium() as browser:
        page, events = read_page(browser, tmp_path / "out/page.html")
        assert (events, page.locator("b, script").count()) == ([], 0)
        assert r"<b>\x1b&.c" in page.title()
        for text in ("valid input is refused", "SIGABRT", "misnamed"):
            assert MARKUP in page.locator("article", has_text=text).first.inner_text()
