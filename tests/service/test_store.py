"""What the store promises when parts run twice or out of order, on both databases."""

import time

import numpy as np
import pytest

from bnnverify.app.service.errors import NotFound
from bnnverify.app.service.settings import Settings
from bnnverify.app.service.store import inputs
from bnnverify.app.service.store.database import Database
from bnnverify.app.service.store.jobs import Jobs, ResultRow
from bnnverify.app.service.store.networks import NetworkFile
from bnnverify.app.service.store.packing import pack_text
from bnnverify.model.images import Images
from bnnverify.model.queries import OcclusionQuery


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request, tmp_path):
    """It holds the job "j" of nine images, in three parts."""
    url = request.getfixturevalue("cluster").new_database() if request.param == "postgresql" else None
    database = Database(Settings(data_dir=tmp_path, database_url=url))
    database.set_up()
    images = Images(np.arange(9.0).reshape(9, 1))
    whole = inputs.Part((NetworkFile.of_file("inline", b"{}"),), OcclusionQuery(size=(1, 1)), images, total=9)
    with database.begin() as connection:
        inputs.write(connection, inputs.Identity("j"), "{}", whole, inputs.split(images), most=1)
    yield database
    database.close()


def answers(*places, text=""):
    return [ResultRow(place, "robust", pack_text(f"{place}{text}")) for place in places]


def test_a_result_counts_once_and_a_page_stops_at_a_gap(database):
    jobs = Jobs(database)
    assert not jobs.add("j", answers(0, 1, 6, 7, 8)) and not jobs.add("j", answers(0, 1, 2, 3, text="again"))
    assert jobs.results("j", 0, 100) == (["0", "1", "2again", "3again"], 4)
    assert jobs.results("j", 4, 100) == ([], 4)
    assert inputs.unsolved(database, "j", 0) is None
    rest = inputs.unsolved(database, "j", 3)
    assert (rest.start, rest.images.pixels.tolist(), rest.images.indices.tolist()) == (4, [[4], [5]], [4, 5])
    assert jobs.add("j", answers(4, 5)) and jobs.read("j").state == "done"
    assert not jobs.end("j", "cancelled")


def test_a_cancelled_job_takes_no_more_results(database):
    jobs = Jobs(database)
    jobs.add("j", answers(0, 6))
    assert jobs.end("j", "cancelled") and not jobs.add("j", answers(1))
    assert jobs.results("j", 0, 100) == (["0", "6"], None) and inputs.unsolved(database, "j", 3) is None


def test_only_finished_jobs_expire(database):
    jobs = Jobs(database)
    jobs.expire(time.time() + 1)
    jobs.end("j", "failed", "a NUL \0 in the cause")
    jobs.expire(time.time() - 60)
    assert jobs.read("j").state == "failed"
    jobs.expire(time.time() + 1)
    with pytest.raises(NotFound):
        jobs.read("j")
