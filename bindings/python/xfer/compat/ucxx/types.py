"""UCXX's tags."""

from typing import NamedTuple


class Tag(NamedTuple):
    value: int
