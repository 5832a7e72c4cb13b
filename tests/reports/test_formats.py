"""The writers, on results that no real run gives easily."""

import json
from collections import Counter
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from crossrig.cases.suite import Job, Outcome
from crossrig.check.results import DeviceResult, Gap, Results
from crossrig.check.tally import DeviceTally
from crossrig.core.errors import InputError
from crossrig.reports import html, json_report, junit, markdown, terminal
from crossrig.reports.files import ReportFiles
from crossrig_devices.targets import TARGETS

TEXT = '</script><b x="\'">&lt;|``` *a* _b_ ![c](d) \x1b\x00\udcff\ufffe\u202e\r'
SHOWN = '</script><b x="\'">&lt;|``` *a* _b_ ![c](d) \\x1b\\x00\\udcff\\ufffe\\u202e\\r'


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text = Counter(), ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags[tag, *(name for name, _ in attributes)] += 1

    def handle_data(self, data):
        self.text += data


def results_with(text, causes=1):
    """Has `text` wherever a user or a device can put some."""
    results = Results(Job(subjects=(text.replace("/", ""),), cflags=(text,)), [text])
    results.devices[text] = DeviceResult(text, text, text, TARGETS["mips"], True, text, text, text)
    row = dict.fromkeys(("index", "expected", "actual"), text)
    row |= {"expected_bytes": "00 01", "actual_bytes": "01 00", "wrong": True}
    example = dict.fromkeys(("device", "case", "call", "message"), text)
    picture = {"case": text, "shape": [2, 2], "rows": 2, "columns": 2, "cells": ["09", "5 "]}
    example |= {"shrunk": True, "byteorder": "big", "rows": [row], "map": picture}
    failures = [
        Outcome(
            f"{text}{n}",
            "failed",
            text,
            text,
            text,
            evidence | {"cause": (f"{n}", text, text)},
            text,
        )
        for evidence in [{"example": example, "notes": [text], "replay": "{}"}]
        for n in range(causes)
    ]
    counts = Counter({(text, text, "failed"): causes})
    tally = DeviceTally(
        text, counts, failures, (text, f"{text}2"), text, text, [text], {"trait": text}
    )
    results.add_tally(text, tally)
    results.gaps, results.warnings, results.bad_input = [Gap(text, text)], [text], text
    return results


def as_html(source):
    return MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(source)


@pytest.mark.parametrize(
    "render", [html.render, lambda results: as_html(markdown.render(results))], ids=["html", "md"]
)
def test_markup_changes_no_element(render):
    hostile, plain = Page(render(results_with(TEXT))), Page(render(results_with("plain")))
    assert hostile.tags == plain.tags
    assert hostile.text.count(SHOWN) >= 10
    assert hostile.text.replace("\n", "").isprintable()


def test_text_survives_junit_json_and_the_terminal():
    results = results_with(TEXT)
    suite = ElementTree.fromstring(junit.render(results).encode()).find("testsuite")
    assert suite.get("name") == suite.findall("testcase/failure")[-1].text == SHOWN
    assert json.loads(json_report.render(results).encode())["findings"][0]["title"] == TEXT
    assert terminal.render(results).replace("\n", "").isprintable()


def test_many_findings_and_long_messages_are_cut_with_a_word():
    many, long = results_with("x", causes=500), results_with("x")
    assert "470 more" in terminal.render(many)
    assert "480 more" in markdown.render(many)
    assert "The other 300" in html.render(many)
    assert len(json.loads(json_report.render(many))["findings"]) == 500
    long.findings[0].example["message"] = "y" * 10**6
    for writer in (terminal, markdown, html, junit):
        assert "(1,000,000 characters)" in writer.render(long)
        assert len(writer.render(long)) < 50_000


@pytest.mark.parametrize("writer", [terminal, markdown, html, junit, json_report])
def test_a_device_that_never_answered_is_in_every_report(writer):
    results = Results(Job(), ["params"], {"rack": DeviceResult("rack", "rack")})
    results.add_gap(Gap("rack", "rack is unreachable"))
    text = writer.render(results)
    assert "rack is unreachable" in text
    assert 'errors="1"' in text if writer is junit else "incomplete" in text.lower()


def test_a_report_never_overwrites_an_input_or_another_report(tmp_path):
    (tmp_path / "mine.c").write_text("code")
    with pytest.raises(InputError, match=r"--html would overwrite .* an input"):
        ReportFiles({"html": tmp_path / "mine.c"}).clear([str(tmp_path / "mine.c")])
    with pytest.raises(InputError, match="the file for --json"):
        ReportFiles({"json": tmp_path / "mine.c", "junit": tmp_path / "mine.c"}).clear([])
    assert (tmp_path / "mine.c").read_text() == "code"


def test_an_unwritable_findings_folder_costs_no_report(tmp_path):
    (tmp_path / "file").touch()
    ReportFiles({"json": tmp_path / "out"}).write(results_with("x"), tmp_path / "file/findings")
    report = json.loads((tmp_path / "out").read_text())
    assert (report["verdict"], report["findings"][0]["replay"]) == ("fail", None)
    assert "--findings" in report["warnings"][-1]
