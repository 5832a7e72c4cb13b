"""`crossrig devices history`, and words for times that the page shares."""

import contextlib
import json
import time
from collections.abc import Sequence
from typing import Any

from crossrig.core.errors import DeviceUnavailable, InputError
from crossrig.core.text import printable, table
from crossrig.lab.inventory import Inventory
from crossrig_rpc.hub.client import HubClient, device_path
from crossrig_rpc.hub.url import is_hub_url, parse_hub_url


def duration(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 1.5 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{max(seconds, 0):.{0 if seconds >= 10 else 1}f} s"


def print_history(lab: str | None, selectors: Sequence[str], limit: int, as_json: bool) -> None:
    if not selectors:
        raise InputError("say whose history to print: crossrig devices history NAME")
    if not lab or not is_hub_url(lab):
        raise InputError(
            "a hub keeps the history, so name one: --lab 'hub://HOST:PORT?hub_token_file=FILE'"
        )
    hub = HubClient(parse_hub_url(lab).read_files())

    def history_of(name: str) -> dict[str, Any]:
        return hub.call("GET", device_path(name, f"history?limit={limit}"))

    histories = {}
    for selector in selectors:
        # First as a name, since no selector matches a device that is retired.
        if (found := history_of(selector))["known"]:
            histories[selector] = found
            continue
        with contextlib.closing(Inventory.open(lab, None)) as inventory:
            histories |= {each.name: history_of(each.name) for each in inventory.choose([selector])}
    try:
        if as_json:
            print(json.dumps({"schema": 1, "devices": list(histories.values())}, indent=2))
        else:
            print("\n\n".join(_render(each, limit) for each in histories.values()))
    except (KeyError, TypeError, ValueError) as error:
        raise DeviceUnavailable(f"{hub.url} sent a history that cannot be read: {error}") from None


def _render(history: dict[str, Any], limit: int) -> str:
    def lasted(row: dict[str, Any]) -> str:
        return "still" if row["ended"] is None else duration(row["ended"] - row["started"])

    rows = []
    for row in history["leases"]:
        failed = ", device failed" if row["failed"] else ""
        how = f"{row['holder']}{row['reason'] and ': '}{row['reason']}"
        rows.append((row["started"], lasted(row), f"lease #{row['lease']}{failed}", how))
    for row in history["outages"]:
        rows.append((row["started"], lasted(row), row["kind"], row["reason"]))
    for row in history["runs"]:
        counts = f"{row['passed']:,} passed and {row['failed']:,} failed here"
        what = ", ".join(filter(None, (f"run {row['id']}", row["verdict"], row.get("scope"))))
        how = f"{row['user']} tested {row['subject']}: {counts}"
        rows.append((row["time"], duration(row["seconds"]), what, how))
    title = printable(history["name"], keep="")
    if not rows:
        return f"{title}: nothing has happened yet"
    lines = [
        (time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(when)), *rest)
        for when, *rest in sorted(rows)[-limit:]
    ]
    return f"{title}\n{table([('when', 'lasted', 'what', 'detail'), *lines])}"
