"""`certify` against the single queries, and its sticker against brute force."""

import csv
import json
import xml.etree.ElementTree as ET
from collections import Counter
from fractions import Fraction
from unittest import mock

import numpy as np
import pytest

import bnnverify
from bnnverify.api.robustness import RobustnessQuestion
from bnnverify.app.cli.main import run
from bnnverify.model.chain import Layer, chain
from bnnverify.model.linear import Dense
from bnnverify.solvers.sweep.compiled import Compiled
from tests import generate

GRID = {"range": (0, 4), "levels": 5, "pixels": "values", "threads": 1}


def data_set(seed, count=20):
    """The last three images have a wrong label."""
    rng = np.random.default_rng(seed)
    first = rng.choice([-1.0, 1], (9, 9))
    hidden = Layer(Dense(first), np.ones(1), 0.5 - 2 * first.sum(axis=1))
    network = chain(
        (3, 3), (hidden, Layer(Dense(rng.choice([-1.0, 1], (3, 9))), np.ones(1), np.array([3.0, 0.1, 0.2])))
    )
    images = rng.integers(0, 5, (count, 3, 3))
    labels = np.array([one.label for one in bnnverify.predict(network, images)])
    labels[-3:] = (labels[-3:] + 1) % 3
    return network, images, labels


def counted(results):
    verdicts = Counter(one.verdict for one in results if one.predicted == one.label)
    return verdicts.total(), verdicts["robust"], verdicts["non_robust"], verdicts["unknown"]


def counts(row):
    return row.correct, row.certified, row.falsified, row.unknown


@pytest.mark.parametrize("options", [{"radius": [2, 0, 1]}, {"radius": "1,2,3", "norm": "l0"}])
@generate.seeds(2)
def test_radii_equal_the_single_queries(options, seed):
    network, images, labels = data_set(seed, 10)
    report = bnnverify.certify(network, images, labels, **GRID, **options)
    assert [row.radius for row in report.rows] == sorted(row.radius for row in report.rows)
    for at, row in enumerate(report.rows):
        singles = list(bnnverify.robustness_each(network, images, labels, **GRID, **options | {"radius": row.radius}))
        assert counts(row) == counted(singles)
        robust = Counter(one.label for one in singles if one.verdict == "robust")
        assert {one.label: one.certified[at] for one in report.classes if one.certified[at]} == robust


@pytest.mark.parametrize(
    "more", [{}, {"levels": "real"}, {"color": 4}, {"position": (1, 0)}, {"arithmetic": "float32"}]
)
@generate.seeds(3)
def test_windows_equal_the_single_queries_and_no_sticker_fools_more(more, seed):
    (network, images, labels), options = data_set(seed), GRID | more
    report = bnnverify.certify(network, images, labels, size=[2, (1, 2), "1x1"], **options)
    assert [row.size for row in report.rows] == [(1, 1), (1, 2), (2, 2)]
    for row in report.rows:
        singles = list(bnnverify.occlusion_each(network, images, labels, size=row.size, report="intervals", **options))
        assert counts(row) == counted(singles)
        failing = [violation for one in singles[:-3] for violation in one.violations]
        assert sum(map(sum, row.map)) == len(failing)
        ends = sorted({end for one in failing for run in one.intervals for end in (run.low, run.high)})
        colors = ends + [(a + b) / 2 for a in ends for b in ends] * (options["levels"] == "real")
        fooled = Counter(
            (one.position, color)
            for one in failing
            for color in set(colors)
            if any(holds(run, color) for run in one.intervals)
        )
        assert bool(row.sticker) == bool(failing)
        if failing:
            assert (
                row.sticker.fooled == fooled_by(network, images[:-3], row) <= max(fooled.values()) <= row.sticker.most
            )
            assert options["levels"] == "real" or row.sticker.fooled == row.sticker.most


def holds(run, color):
    return run.low < color < run.high or (color, True) in ((run.low, run.low_closed), (run.high, run.high_closed))


def fooled_by(network, images, row):
    (top, left), covered = row.sticker.position, images.astype(object)
    covered[:, top : top + row.size[0], left : left + row.size[1]] = row.sticker.color
    return sum(
        a.label != b.label for a, b in zip(*(bnnverify.predict(network, one) for one in (images, covered)), strict=True)
    )


def test_the_sticker_is_the_same_without_the_compiled_sweep():
    arguments = data_set(1)
    report = bnnverify.certify(*arguments, size=2, **GRID)
    with mock.patch.object(Compiled, "of", return_value=None):
        assert bnnverify.certify(*arguments, size=2, **GRID).rows == report.rows
    assert report.rows[0].sticker


def test_radii_share_their_work():
    with mock.patch.object(
        RobustnessQuestion, "attack", autospec=True, side_effect=RobustnessQuestion.attack
    ) as attack:
        report = bnnverify.certify(*data_set(0, 8), radius=range(7), norm="l0", timeout=0.39, **GRID)
    assert attack.call_count <= 3 * report.rows[0].correct + 7 * sum(row.unknown for row in report.rows)


def test_easy_images_come_first_and_a_journal_keeps_what_is_done(tmp_path):
    network, images, labels = data_set(0, 8)
    asked, journal = [], tmp_path / "journal"

    def attack(question, subject, limits):
        """The first image needs a second, and the run is interrupted when it gets that."""
        hard = subject.image.floats.tolist() == images[0].ravel().tolist()
        asked.append(hard)
        if hard and question.query.timeout >= 1 and len(asked) < 8:
            raise KeyboardInterrupt
        return {"verdict": "unknown" if hard and question.query.timeout < 1 else "robust", "engine": "test"}

    with mock.patch.object(RobustnessQuestion, "attack", attack):
        with pytest.raises(KeyboardInterrupt):
            bnnverify.certify(network, images, labels, radius=1, resume=journal, **GRID)
        assert asked == [True, False, False, False, False, True, True]
        journal.write_bytes(journal.read_bytes() + b'{"key":"torn')
        report = bnnverify.certify(network, images, labels, radius=1, resume=journal, **GRID)
    assert (asked[7:], counts(report.rows[0])) == ([True], (5, 5, 0, 0))
    with pytest.raises(bnnverify.InputError, match="another network, data set, query"):
        bnnverify.certify(network, images, labels, radius=2, resume=journal, **GRID)


def test_a_resumed_report_is_the_same(tmp_path):
    arguments, journal = data_set(2, 40), tmp_path / "journal"
    whole = bnnverify.certify(*arguments, size=[1, 2, 3], resume=journal, **GRID)
    journal.write_bytes(b"".join(journal.read_bytes().splitlines(keepends=True)[:25]))
    resumed = bnnverify.certify(*arguments, size=[1, 2, 3], resume=journal, **GRID)
    assert resumed.model_dump(exclude={"seconds"}) == whole.model_dump(exclude={"seconds"})
    assert len(whole.weakest) == 12


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either a list of radii or a list of sizes"),
        ({"radius": 1, "size": 1}, "either"),
        ({"radius": "1,,2"}, "radius: '' is not a finite number"),
        ({"radius": -1}, "radius: must not be negative"),
        ({"radius": 1, "color": 0}, "describe a window"),
        ({"size": "1x2x3"}, "size"),
        ({"size": [4]}, "larger than the 3×3 image"),
        ({"size": []}, "from 1 to"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(bnnverify.InputError, match=message):
        bnnverify.certify(*data_set(0), **GRID, **options)


@pytest.fixture
def command(tmp_path):
    network, images, labels = data_set(1)
    bnnverify.save(network, tmp_path / "<b>net.json")
    np.savez(tmp_path / "data.npz", images=images, labels=labels)
    return [str(tmp_path / "<b>net.json"), str(tmp_path / "data.npz"), "--range", "0", "4", "--levels", "5"]


def test_the_command_writes_its_files_and_is_a_gate(command, tmp_path, capsys):
    files = [word for kind in ("html", "csv", "json") for word in ("-o", str(tmp_path / f"report.{kind}"))]
    assert run(["certify", *command, "--size", "1x1,2", "--json", *files]) == 0
    rows = json.loads(capsys.readouterr().out)["rows"]
    assert rows == json.loads((tmp_path / "report.json").read_text())["rows"]
    table = list(csv.DictReader((tmp_path / "report.csv").read_text().splitlines()))
    assert [(line["size"], int(line["certified"])) for line in table] == [
        ("1x1", rows[0]["certified"]),
        ("2x2", rows[1]["certified"]),
    ]
    page = (tmp_path / "report.html").read_text()
    assert ("&lt;b&gt;net.json" in page, "<b>net" in page, "<script" in page, "http:" in page) == (
        True,
        False,
        False,
        False,
    )
    assert len(ET.fromstring(page[page.index("<svg") : page.index("</svg>") + 6]).findall("polyline")) == 2
    share = Fraction(rows[0]["certified"], 20)
    assert run(["certify", *command, "--size", "1", "--require", str(share)]) == 0
    assert run(["certify", *command, "--size", "1", "--require", f"{float(100 * share) + 0.01}%"]) == 1
    assert run(["certify", *command, "--size", "1", "--require", "90"]) == 2


def test_largest_and_minimum_print_a_curve(command, capsys):
    ones = bnnverify.certify(*data_set(1), size=1, **GRID).rows[0].certified
    run(["occlusion", *command, "--largest"])
    lines = capsys.readouterr().out.splitlines()
    assert lines[next(at for at, line in enumerate(lines) if "every side" in line) + 1].split()[:2] == [
        "1",
        f"{5 * ones:.2f}%",
    ]
    run(["robustness", *command, "--minimum", "--select", "0:4"])
    assert "every radius below" in (out := capsys.readouterr().out)
    assert "certified accuracy" not in out


def test_results_draw_themselves():
    network, images, labels = data_set(1)
    results = bnnverify.occlusion_each(network, images, size=(2, 2), report="positions", **GRID)
    assert next(one for one in results if one.witness)._repr_html_().count("<img") == 2
    named = bnnverify.robustness(network, images[0], radius=4, names=[f"<i>{at}" for at in range(9)], **GRID)
    assert "&lt;i&gt;" in named._repr_html_()
    assert "<svg" in bnnverify.certify(network, images, labels, size=1, **GRID)._repr_html_()
