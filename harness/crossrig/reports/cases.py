"""`--cases`: every case on every device, passing ones too, as lines of JSON."""

import json
from collections.abc import Iterator

from crossrig.check.results import Results


def render(results: Results) -> Iterator[str]:
    """A run can have millions, so they are written as they come."""
    heading = {"format": "crossrig-cases", "version": 1, "seed": results.job.seed}
    filtered = {"filtered": str(results.case_filter)} if results.case_filter else {}
    yield json.dumps(heading | filtered | {"dialect": results.job.dialect.to_json()}) + "\n"
    excused = [each for review in results.reviews for each in review.failures]
    excused += results.set_aside or ()
    known = {(f.label, f.suite, f.outcome.case) for f in excused if f.outcome.status == "failed"}
    for label, suite, record in results.records():
        device = results.devices[label]
        status = "known" if (label, suite, record.case) in known else record.status
        line = {"device": device.name, "suite": suite, **record._asdict(), "status": status}
        if device.variant:
            line["variant"] = device.variant
        yield json.dumps(line) + "\n"
