"""`--cases`: every case on every device, passing ones too, as lines of JSON."""

import json
from collections.abc import Iterator

from crossrig.check.results import Results


def render(results: Results) -> Iterator[str]:
    """A run can have millions, so they are written as they come."""
    yield json.dumps({"format": "crossrig-cases", "version": 1, "seed": results.job.seed}) + "\n"
    for device, suite, record in results.records():
        yield json.dumps({"device": device, "suite": suite, **record._asdict()}) + "\n"
