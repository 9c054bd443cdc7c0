"""The results of `certify`, image by image, added up to a report."""

import hashlib
import os
from collections import Counter
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from bnnverify.api.certify import CertifyQuestion, room_of, unpacked
from bnnverify.api.question import Question
from bnnverify.api.sticker import best_sticker
from bnnverify.formats import report
from bnnverify.model.certification import CertificationRecord, CertifiedRow, ClassRow, WeakImage
from bnnverify.model.errors import InputError
from bnnverify.model.rationals import Array
from bnnverify.model.results import Result

SUFFIXES = (".html", ".csv", ".json")
_WEAKEST = 12
_DECIDED = ("robust", "non_robust")


class Certification(CertificationRecord):
    """How much of a data set is certified."""

    def html(self) -> str:
        """The whole report, as a page that needs no other file."""
        return report.as_html(self)

    def csv(self) -> str:
        return report.as_csv(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write `.html`, `.csv` or `.json`."""
        writers = dict(zip(SUFFIXES, (self.html, self.csv, self.model_dump_json), strict=True))
        if (write := writers.get(Path(path).suffix.lower())) is None:
            raise InputError(f"output: the file's name must end in one of {', '.join(SUFFIXES)}")
        Path(path).write_text(write(), encoding="utf-8")

    def _repr_html_(self) -> str:
        return report.overview(self)


class Census:
    """Results may come in any order, and an image may come again with more of its rows decided."""

    def __init__(self, question: Question, network: str | None = None, data: str | None = None) -> None:
        assert isinstance(question, CertifyQuestion)
        self.question, self._files = question, {"network": network, "data": data}
        self.labels: dict[int, int] = {}
        self.outcomes: dict[int, list[str]] = {}  # Of the correct images.
        self._failing: dict[int, list[str]] = {}
        self._weakest: dict[int, tuple[tuple[int, int, int], Result]] = {}
        self._seconds = 0.0
        self._constant: int | None = None

    def add(self, offset: int, result: Result) -> bool:
        """Count the result of the question's image at an offset. True if the report may need its witness."""
        assert result.label is not None
        self.labels[offset], self._constant = result.label, result.constant_class
        self._seconds += result.seconds
        if result.predicted != result.label:
            return False
        outcomes: list[str] = list(result.outcomes or [result.reason or "timeout"] * len(self.question.rows))
        for row, before in enumerate(self.outcomes.get(offset, ())):
            if before in _DECIDED or outcomes[row] == "timeout":
                outcomes[row] = before
        self.outcomes[offset] = outcomes
        if result.failing:
            self._failing[offset] = result.failing
        if not (result.witness and result.outcomes):
            return False
        row = result.outcomes.index("non_robust")
        positions = int(self._flags(offset, row).sum()) if result.failing else 0
        rank = row, -positions, offset
        if offset not in self._weakest or rank < self._weakest[offset][0]:
            self._weakest[offset] = rank, result
        if len(self._weakest) > _WEAKEST:
            del self._weakest[max(rank for rank, _ in self._weakest.values())[2]]
        return offset in self._weakest

    def _flags(self, offset: int, row: int) -> Array:
        return unpacked(self._failing[offset][row], len(self.question.windows[row].patch.positions))

    def counts(self) -> list[CertifiedRow]:
        """The rows alone, which is quick."""
        query, rows = self.question.query, []
        titles: list[dict[str, Any]] = [{"size": size} for size in query.size or ()]
        titles += [{"radius": radius} for radius in query.radius or ()]
        for row, title in enumerate(titles):
            found = Counter(outcomes[row] for outcomes in self.outcomes.values())
            certified, falsified = (found[word] for word in _DECIDED)
            counts = {"certified": certified, "falsified": falsified, "unknown": found.total() - certified - falsified}
            rows.append(CertifiedRow(**title, **counts, correct=found.total(), rounding=found["rounding"]))
        return rows

    def report(self, stickers: bool = False) -> Certification:
        """What is known so far. The search for `stickers` takes up to a few seconds for each size."""
        question, rows = self.question, self.counts()
        if question.mapped:
            rows = [self._mapped(at, row, stickers) for at, row in enumerate(rows)]
        return Certification(
            rows=rows,
            images=len(question),
            done=len(self.labels),
            classes=self._classes(),
            weakest=[
                self._weak_image(rank, result)
                for rank, result in sorted(self._weakest.values(), key=lambda kept: kept[0])
            ],
            labelled=question.query.label != "predicted",
            query=question.statement(),
            **self._files,
            network_hash=question.network.digest,
            data_hash=self.data_hash,
            constant_class=self._constant,
            seconds=self._seconds,
        )

    @cached_property
    def data_hash(self) -> str:
        pixels, labels = self.question.images.pixels, self.question.labels
        digest = hashlib.sha256(f"{pixels.dtype} {pixels.shape} {None if labels is None else labels.tolist()}".encode())
        for image in pixels:
            digest.update(str(image.tolist()).encode() if pixels.dtype == object else image.tobytes())
        return digest.hexdigest()

    def _mapped(self, row: int, counts: CertifiedRow, sticker: bool) -> CertifiedRow:
        window = self.question.windows[row]
        offsets = sorted(offset for offset, failing in self._failing.items() if failing[row])
        totals = np.zeros(len(window.patch.positions), dtype=np.int64)
        packed = np.zeros((len(offsets), -(-len(totals) // 8)), dtype=np.uint8)
        for at, offset in enumerate(offsets):
            flags = self._flags(offset, row)
            totals += flags
            packed[at] = np.packbits(flags)

        def failing_at(position: int) -> dict[int, int]:
            chosen = np.flatnonzero(packed[:, position // 8] & 128 >> position % 8).tolist()
            return {offsets[at]: self.labels[offsets[at]] for at in chosen}

        best = best_sticker(window, totals, failing_at) if sticker else None
        return counts.model_copy(update={"map": totals.reshape(room_of(window)).tolist(), "sticker": best})

    def _classes(self) -> list[ClassRow]:
        images, correct = Counter(self.labels.values()), dict[int, list[list[str]]]()
        for offset, outcomes in self.outcomes.items():
            correct.setdefault(self.labels[offset], []).append(outcomes)
        return [
            ClassRow(
                label=label,
                images=images[label],
                correct=len(own := correct.get(label, [])),
                certified=[
                    sum(outcomes[row] == "robust" for outcomes in own) for row in range(len(self.question.rows))
                ],
            )
            for label in sorted(images)
        ]

    def _weak_image(self, rank: tuple[int, int, int], result: Result) -> WeakImage:
        row, _, offset = rank
        assert result.witness
        index, image = self.question.images.number(offset) or 0, self.question.image(offset).floats.tolist()
        label = self.labels[offset]
        return WeakImage(index=index, name=result.name, label=label, row=row, witness=result.witness, image=image)
