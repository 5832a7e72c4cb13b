"""The hub's benchmarks still run. Their times are for docs/performance.md, not for a test."""

import pytest

from benchmarks import hub_page, hub_relay

pytestmark = [pytest.mark.slow, pytest.mark.exhaustive]


def test_the_relay_is_measured_with_and_without_tls(capsys):
    hub_relay.main(["--rounds=1", "--mib=1", "--calls=2"])
    assert capsys.readouterr().out.count("× (") == 10


def test_the_page_is_measured(capsys):
    hub_page.main(["--rounds=1", "--devices=20", "--leases=200"])
    assert capsys.readouterr().out.count("×") == 7
