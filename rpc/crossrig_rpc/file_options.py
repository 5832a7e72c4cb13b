"""The ?OPTION=FILE&... of a URL that names a lab."""

from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

from crossrig_devices.errors import InputError

AGENT_OPTIONS = ("token_file", "tls_ca", "tls_cert", "tls_key")
"""What lets a client into the lab's agents."""


def parse_file_options(query: str, known: Sequence[str], what: str) -> dict[str, Path]:
    files = {}
    for option, _, value in (pair.partition("=") for pair in query.split("&") if pair):
        if option not in known or not value:
            raise InputError(
                f"{what} has the option {option!r}. Write OPTION=FILE, with one of "
                f"{', '.join(known)}."
            )
        files[option] = Path(unquote(value)).expanduser().absolute()
    for cert, key in (("cert", "key"), ("tls_cert", "tls_key")):
        if (cert in files) != (key in files):
            raise InputError(f"in {what}, {cert} and {key} go together")
    return files
