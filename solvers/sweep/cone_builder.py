"""The tables of the pools and convolutions that follow a first convolution."""

from dataclasses import dataclass, field

import numpy as np

from bnnverify.encoders.graph import Step
from bnnverify.model.linear import Conv
from bnnverify.model.pool import Pool
from bnnverify.model.rationals import Array, magnitude
from bnnverify.model.sliding import Sliding
from bnnverify.solvers.kernel.bits import WORD, aligned, pack, padded
from bnnverify.solvers.kernel.packing import MAX_WEIGHTS, is_two_valued
from bnnverify.solvers.kernel.tail import NO_GAPS
from bnnverify.solvers.sweep.cone import Cone
from bnnverify.solvers.sweep.shapes import SignGrid, covered, grouped, ungrouped


def _none(*shape: int, dtype: type = np.int64) -> list[Array]:
    return [np.zeros((0, *shape), dtype=dtype)]


@dataclass
class ConeBuilder:
    """Collects a cone layer by layer. `shape` is that of the layer added last."""

    shape: SignGrid
    floors: list[Array] = field(default_factory=lambda: _none(WORD, dtype=np.int16))
    gaps: list[Array] = field(default_factory=lambda: _none(WORD, dtype=np.int16))
    minimum: list[Array] = field(default_factory=lambda: _none(dtype=np.uint64))
    columns: list[Array] = field(default_factory=lambda: _none(WORD, dtype=np.int8))
    pooled: list[Array] = field(default_factory=lambda: _none(2))  # (word of outputs, word of signs)
    links: list[Array] = field(default_factory=lambda: _none(3))  # (word of outputs, word of signs, column)
    two_valued: int = 1 << 60

    def take(self, stages: list[Step | Pool]) -> list[Step | Pool]:
        """Take the pools and convolutions that follow the first layer, and return the other stages."""
        self.floors.append(np.zeros((self.shape.places * self.shape.words, WORD), dtype=np.int16))
        self.gaps.append(self.floors[-1])
        while True:
            if stages and isinstance(stages[0], Pool) and self.shape.feeds(stages[0].sliding):
                self._pool(stages[0])
                stages = stages[1:]
            else:
                channels, places = self.shape
                self._pool(Pool(Sliding((channels, 1, places), (1, 1)), np.zeros(channels, dtype=bool)))
            if not (stages and isinstance(stages[0], Step) and self._convolve(stages[0])):
                return stages
            stages = stages[1:]

    def _pool(self, pool: Pool) -> None:
        places, _, under = covered(pool.sliding)
        words, offset = self.shape.words, np.arange(self.shape.words)[:, None]
        outputs, signs = sum(map(len, self.minimum)), sum(map(len, self.floors[:-1]))
        pairs = outputs + places * words + offset, signs + under * words + offset
        self.pooled.append(np.stack(pairs, axis=-1).reshape(-1, 2))
        self.minimum.append(np.tile(pack(pool.minimum), pool.sliding.places))
        self.shape = SignGrid(self.shape.channels, pool.sliding.places)

    def _convolve(self, step: Step) -> bool:
        """Add the step if it is a convolution over the last layer whose numbers fit int8 and int16."""
        conv, size = step.weights.linear, step.weights.size
        if not isinstance(conv, Conv) or conv.channels_last or not self.shape.feeds(conv.sliding):
            return False
        before, after = self.shape, SignGrid.of(step)
        blocks = conv.weights[0, 0].size * before.words * after.words
        if size >= 1 << 14 or magnitude(conv.weights) >= 128 or blocks * WORD * WORD > 4 * MAX_WEIGHTS:
            return False
        places, taps, under = covered(conv.sliding)
        source, target = np.arange(before.words)[:, None, None], np.arange(after.words)[:, None]
        triples = np.broadcast_arrays(
            sum(map(len, self.minimum[:-1])) + under * before.words + source,
            sum(map(len, self.floors)) + places * after.words + target,
            sum(map(len, self.columns)) + ((taps * after.words + target) * before.words + source) * WORD,
        )
        self.links.append(np.stack(triples, axis=-1).reshape(-1, 3))
        weights = padded(padded(ungrouped(conv).astype(np.int8)).swapaxes(1, 2))  # [tap, filter, input channel]
        self.columns.append(weights.reshape(-1, WORD, before.words * WORD).swapaxes(1, 2).reshape(-1, WORD))
        possible, sure = (np.clip(cuts, -size, size + 1).astype(np.int16) for cuts in step.band_cuts())
        self.floors.append(after.arranged(-sure, WORD, -1).reshape(-1, WORD))
        self.gaps.append(after.arranged(sure - possible, WORD, 0).reshape(-1, WORD))
        if not is_two_valued(step):
            self.two_valued = min(self.two_valued, sum(map(len, self.minimum)))
        self.shape = after
        return True

    def finish(self) -> Cone:
        floor, minimum, pooled, links = map(np.concatenate, (self.floors, self.minimum, self.pooled, self.links))
        pool_starts, pools = grouped(pooled[:, 1], len(floor), pooled[:, 0])
        member_starts, members = grouped(pooled[:, 0], len(minimum), pooled[:, 1])
        return Cone(
            pool_starts,
            pools.ravel(),
            member_starts,
            members.ravel(),
            *grouped(links[:, 0], len(minimum), links[:, 1], links[:, 2]),
            minimum,
            aligned(np.concatenate(self.columns)),
            floor,
            sum(map(len, self.floors[:2])),
            sum(map(len, self.minimum[:-1])),
            np.concatenate(self.gaps, axis=None) if any(gaps.any() for gaps in self.gaps) else NO_GAPS,
            self.two_valued,
        )
