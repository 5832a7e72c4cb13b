"""`--shard K/N`: which parts of a plan one machine runs."""

import re
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from crossrig.core.errors import InputError

MAX_SHARDS = 1000

T = TypeVar("T")


class Shard(NamedTuple):
    number: int
    """From 1."""
    total: int

    @classmethod
    def parse(cls, text: str) -> "Shard":
        found = re.fullmatch(r"\s*([0-9]{1,4})\s*/\s*([0-9]{1,4})\s*", text)
        if not found or not 1 <= int(found[1]) <= int(found[2]) <= MAX_SHARDS:
            raise InputError(
                f"--shard is K/N, such as 2/3, with K from 1 to N and N up to {MAX_SHARDS:,}, "
                f"not {text!r}"
            )
        return cls(int(found[1]), int(found[2]))

    def __str__(self) -> str:
        return f"shard {self.number} of {self.total}"

    def share(self, parts: Sequence[T]) -> Sequence[T]:
        """A part runs in all its cells on one machine, so its cases are made only once."""
        return parts[self.number - 1 :: self.total]
