"""The maximum of a sum of tables, by eliminating one input after another (Dechter's buckets).

The cost is exponential only in the size of the largest table on the way, which stays small while the tables are
scattered over an image. A bucket that would outgrow the limit is split, which leaves an upper bound.
"""

import heapq
from collections import defaultdict
from collections.abc import Generator
from typing import NamedTuple

import numpy as np

from bnnverify.model.rationals import Array
from bnnverify.solvers.runtime.costs import CALL, ENTRY
from bnnverify.solvers.tighten.tables import Factor, members

_MOST_ENTRIES = 1 << 21  # In one table.


class Maximum(NamedTuple):
    """No assignment has a sum above `bounds`, in any column."""

    bounds: Array
    buckets: list[tuple[int, list[Factor]]]

    def assignment(self, column: int, preferred: Array) -> Array:
        """Inputs that reach the bound, unless a bucket was split. Ties go to the `preferred` values."""
        values = preferred.tolist()
        for chosen, bucket in reversed(self.buckets):
            lead = 0
            for scope, table in bucket:
                pair = table[(*(slice(None) if member == chosen else values[member] for member in scope), column)]
                lead += pair[1] - pair[0]
            values[chosen] = int(lead > 0) if lead else values[chosen]
        return np.array(values)


def maximize(factors: list[Factor], columns: int, memory: int) -> Generator[float, None, Maximum]:
    """Yields nominal seconds, as a search does. A table may have one column that stands for all."""
    order = yield from _order([factor.scope for factor in factors])
    rank = {member: place for place, member in enumerate(order)}
    room = memory // 32  # Entries. All tables are kept, so they get smaller as a quarter of the memory fills up.
    buckets: list[list[Factor]] = [[] for _ in range(len(order) + 1)]

    def file(factor: Factor) -> None:
        buckets[min((rank[member] for member in factor.scope), default=-1)].append(factor)

    for factor in factors:
        file(factor)
    for bucket in buckets[:-1]:
        widest = (min(_MOST_ENTRIES, max(room, 0) // 16) // columns).bit_length() - 1
        for united, part in _partition(bucket, widest):
            scope = tuple(sorted(united, key=rank.__getitem__))
            total = sum((factor.over(scope) for factor in reversed(part)), np.zeros(1, dtype=np.int64))
            file(Factor(scope[1:], np.maximum(total[0], total[1])))
            room -= total.size // 2
            yield (len(part) + 1) * (6 * CALL + ENTRY * total.size)
    bounds = sum((factor.table for factor in buckets[-1]), np.zeros(columns, dtype=np.int64))
    return Maximum(bounds, list(zip(order, buckets, strict=False)))


def _partition(bucket: list[Factor], widest: int) -> list[tuple[set[int], list[Factor]]]:
    """First fit, largest first, into parts of at most `widest` inputs where the factors allow."""
    parts: list[tuple[set[int], list[Factor]]] = []
    for factor in sorted(bucket, key=lambda factor: -len(factor.scope)):
        for united, part in parts:
            if len(united.union(factor.scope)) <= max(widest, len(united)):
                united.update(factor.scope)
                part.append(factor)
                break
        else:
            parts.append((set(factor.scope), [factor]))
    return parts


def _order(scopes: list[tuple[int, ...]]) -> Generator[float, None, list[int]]:
    """Next is always the input whose neighbours lack the fewest links among themselves."""
    linked: defaultdict[int, int] = defaultdict(int)
    for scope in scopes:
        bits = sum(1 << member for member in scope)
        for member in scope:
            linked[member] |= bits

    def fill(member: int) -> int:
        return sum((linked[member] & ~linked[other]).bit_count() for other in members(linked[member]))

    fills = {member: fill(member) for member in linked}
    queue = sorted((cost, member) for member, cost in fills.items())
    order = []
    while queue:
        cost, chosen = heapq.heappop(queue)
        if fills.get(chosen) != cost:
            continue
        order.append(chosen)
        del fills[chosen]
        neighbours = members(linked[chosen] ^ 1 << chosen)
        for member in neighbours:
            linked[member] = (linked[member] | linked[chosen]) ^ 1 << chosen
        for member in neighbours:
            fills[member] = fill(member)
            heapq.heappush(queue, (fills[member], member))
        yield 0.6 * CALL * (len(neighbours) + 2) ** 2
    return order
