"""What a method asks an expansion to generate."""

from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor


class Order(NamedTuple):
    name: str
    length: int  # generated steps in an episode, unless it terminates
    rows: int  # unique ones
    makes_up: bool = True  # whether more chains are begun for those that are dropped or terminate


@dataclass(frozen=True)
class Plan:
    starts: Tensor  # the recorded rows that chains grow from
    prefix: int  # recorded steps before the generated ones
    orders: tuple[Order, ...]  # If the first gives nothing, the others are not tried.
    most_rows: int  # with repeats
    estimates_tails: bool  # whether some last rows hold an estimated return
    lead_in: range = range(0)  # rows from a reset on. A chain that starts among them is written after the earlier ones.
