"""The rules of every file that people type: settings, labs, dialects, known failures and access.

- The text is UTF-8, UTF-16 or UTF-32, with any line ends.
- A key may be in any letter case, and have - for _. It may be given once.
- An unknown key or table is an error, and so is a version that this crossrig does not know.
- An error names the file, the line and the likely fix.

Agents read the access file on devices, so this module needs only the standard library. On the host,
`crossrig.core.kinds` checks the values.
"""

import contextlib
import difflib
import io
import json
import re
import tomllib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NoReturn

from crossrig_devices.errors import InputError
from crossrig_devices.user_files import read_start

MAX_BYTES = 4 << 20


def decode(data: bytes, errors: str = "strict") -> str:
    """The one place where the bytes of a user's file become text. Lines end in \\n."""
    return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), errors).read()


def read_source(path: Path) -> str:
    """For a file that is only searched or shown, and so may hold anything. Raises OSError."""
    return decode(path.read_bytes(), "replace")


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that names the closest known word, with a space before it; or nothing."""
    by_lower = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word.lower()[:200], by_lower, n=1)
    return f" Did you mean {by_lower[close[0]]!r}?" if close else ""


def bytes_in(size: str) -> int | None:
    """Reads a size such as 500M or 20G. None if it is not one."""
    found = re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]+)?) ?(?:([KMGT])i?)?B?", size, re.IGNORECASE)
    if not found:
        return None
    return int(float(found[1]) * 1024 ** " KMGT".index((found[2] or " ").upper()))


def plain_key(key: str) -> str:
    return key.strip().lower().replace("-", "_")


def unknown_key(written: str, keys: Collection[str], hint: str = "") -> str:
    hint = hint or suggestion(plain_key(written), keys)
    return f"there is no key {written!r:.60}.{hint} The keys are {', '.join(keys)}."


@dataclass(frozen=True)
class Table:
    """A table of a typed file, which knows where it stands, so that its errors give the line."""

    values: Mapping[str, Any]
    path: Path = field(default_factory=Path)
    text: str = ""
    """The whole file's. It is empty if the table comes from a flag or from Python."""
    title: str = ""
    """Starts each error, as "device board: " does."""
    line: int = 1
    """Where the table starts."""

    @classmethod
    def read(cls, path: Path, title: str = "") -> "Table":
        text, document = read_toml(path, title or str(path))
        return cls(document, path, text)

    def inner(self, keys: tuple[str, ...], values: Mapping[str, Any], title: str) -> "Table":
        """The table that stands under those keys."""
        line = line_of(self.text, *keys, start=self.line)
        return replace(self, values=values, title=title, line=line)

    def with_keys(
        self, keys: Collection[str], hint: Callable[[str], str] = lambda _: ""
    ) -> "Table":
        """The same with each key spelt as in `keys`. `hint` may explain one that is not there."""
        values: dict[str, Any] = {}
        for written, value in self.values.items():
            key = plain_key(written)
            if key not in keys:
                self.fail(written, unknown_key(written, keys, hint(key)))
            if isinstance(value, dict) and isinstance(values.get(key), dict):
                # As with [devices.a] and [Devices.b].
                for twice in value.keys() & values[key].keys():
                    self.fail(twice, f"{twice} is listed twice. Remove one.")
                value = values[key] | value
            elif key in values:
                self.fail(written, f"{key} is given twice. Remove one.")
            values[key] = value
        return replace(self, values=values)

    def get(self, key: str, kind: Callable[[Any], Any], default: Any = None) -> Any:
        """`kind` checks the value. Its ValueError ends a sentence that the key starts."""
        if key not in self.values:
            return default
        try:
            return kind(self.values[key])
        except InputError as error:
            self.fail(key, f"{key} is wrong: {error}")
        except ValueError as error:
            self.fail(key, f"{key} {error}")

    def check_version(self, known: int, files: str, required: bool = False) -> None:
        """Every version from 1 to `known` is read. `files` names the format, in the plural."""
        if required and "version" not in self.values:
            self.fail("", f"the file must start with version = {known}")
        version = self.values.get("version", known)
        if any(version in (earlier, str(earlier)) for earlier in range(1, known + 1)):
            return
        self.fail(
            "version",
            f"this crossrig reads {files} of version {known}, not {version!r:.20}. "
            f"Upgrade crossrig, or write version = {known}.",
        )

    def fail(self, key: str, problem: str) -> NoReturn:
        """With no key, the line is the table's first."""
        line = line_of(self.text, key, start=self.line) if key else self.line
        where = f"{self.path}, line {line}: " if self.text or self.path.name else ""
        raise InputError(f"{where}{self.title}{problem}") from None

    @contextlib.contextmanager
    def at(self, key: str) -> Iterator[None]:
        """Puts the key's line on an error from a check that knows nothing of files."""
        try:
            yield
        except InputError as error:
            self.fail(key, str(error))


def read_toml(path: Path, title: str) -> tuple[str, dict[str, Any]]:
    """The text and what it says. `title` names the file in errors."""
    return parse_toml(read_start(path, MAX_BYTES + 1, title), title)


def parse_toml(data: bytes, title: str, secret: bool = False) -> tuple[str, dict[str, Any]]:
    """If the file may hold a secret, an error quotes none of its lines."""
    if len(data) > MAX_BYTES:
        raise InputError(f"{title} is over {MAX_BYTES >> 20} MiB")
    try:
        text = decode(data)
        return text, tomllib.loads(text)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        problem = f"{title}, line {line}: this is not UTF-8. Save the file as UTF-8."
    except tomllib.TOMLDecodeError as error:
        problem = f"{title} is not valid TOML: {error}.{_syntax_hint(text, str(error), secret)}"
    except ValueError:
        problem = f"{title} has a number that is too long"
    except RecursionError:
        problem = f"{title} is nested too deeply"
    raise InputError(problem)


def line_of(text: str, *keys: str, start: int = 1) -> int:
    """The line of the last of these keys, each of which is looked for from the one before on."""
    lines = [line.partition("#")[0] for line in text.split("\n")]
    words = [re.escape(plain_key(key)).replace("_", "[-_]") for key in keys]
    words = [f"""["']?{word}["']?""" for word in words]
    at = start - 1
    for before, word in zip(["", *words], words, strict=False):
        # A heading that ends in both keys is surer than a key that stands alone.
        heading = [rf"{before}\s*\.\s*{word}\s*\]"] if before else []
        for pattern in (*heading, rf"(^|[\[{{,.])\s*{word}\s*[].=]"):
            search = re.compile(pattern, re.IGNORECASE).search
            found = next((n for n in range(at, len(lines)) if search(lines[n])), None)
            if found is not None:
                at = found
                break
    return at + 1


def _syntax_hint(text: str, error: str, secret: bool) -> str:
    if found := re.search(r"at line (\d+)", error):
        number, name = int(found[1]), "The line"
    else:  # "at end of document"
        number = text.rstrip().count("\n") + 1
        name = f"The last, line {number},"
    line = text.split("\n")[number - 1][:200]
    hint = " Use straight quotes." if re.search("[“”‘’]", line) else ""
    hint += " In a path, write / for each backslash." if "\\" in line else ""
    hint += " Keep only the newer entry." if "twice" in error else ""
    hint += " Give each key once." if "overwrite" in error else ""
    hint += " Write a plain space for each no-break space." if "\xa0" in line else ""
    hint += " Remove the lines of backticks." if line.startswith("```") else ""
    bare = re.search(r"=[ \t\[]*(?!true\b|false\b)([A-Za-z][\w-]*)", line.partition('"')[0])
    if bare and "Invalid value" in error:
        is_flag = bare[1].lower() in ("true", "false")
        hint += f" Write {bare[1].lower()}." if is_flag else " Put text in quotes."
    if secret:
        return hint or " Put text in plain quotes."
    return f" {name} reads {line!r}.{hint}"  # repr shows a no-break space for what it is.
