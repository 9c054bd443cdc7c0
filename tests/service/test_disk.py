"""What the store takes of its disk, and what happens when that is full."""

import os
import shutil
import subprocess
from contextlib import closing, suppress

import numpy as np
import pytest
import sqlalchemy as sa

import bnnverify
from benchmarks.servers import Process
from bnnverify.app.service.settings import Settings
from bnnverify.app.service.store import inputs, networks
from bnnverify.app.service.store.database import Database
from bnnverify.app.service.store.jobs import Jobs, ResultRow
from bnnverify.app.service.store.networks import NetworkFile
from bnnverify.model.images import Images
from bnnverify.model.queries import OcclusionQuery
from tests.service.cases import ENDLESS, EXAMPLES, SMALL, solve, started, until


@pytest.fixture
def database(tmp_path):
    """It holds the job "j" of 4000 images."""
    with closing(Database(Settings(data_dir=tmp_path))) as database:
        database.set_up()
        images = Images(np.zeros((4000, 784), np.uint8))
        whole = inputs.Part((NetworkFile.of_file("inline", b"{}"),), OcclusionQuery(size=(1, 1)), images, total=4000)
        with database.begin() as connection:
            inputs.write(connection, inputs.Identity("j"), "{}", whole, inputs.split(images), most=1)
        yield database


def test_results_are_small_and_deleting_gives_their_room_back(database, tmp_path):
    def size(*_):
        sizes.append(sum(path.stat().st_size for path in tmp_path.glob("bnnverify.sqlite*")))

    result = bnnverify.occlusion(EXAMPLES / "dense-small.onnx", EXAMPLES / "digit.png", size=(9, 9), range=(0, 1))
    row, jobs, sizes = ResultRow.of(0, result), Jobs(database), []
    assert result.witness and len(row.result) < 2000
    for start in range(0, 4000, 200):
        jobs.add("j", [row._replace(place=place) for place in range(start, start + 200)])
    size()
    sa.event.listen(database.engine, "checkin", size)
    jobs.delete("j")
    assert max(sizes) < sizes[0] + (1 << 20) and (tmp_path / "bnnverify.sqlite").stat().st_size < 1 << 20 < sizes[0] / 8


def test_a_cancel_and_a_delete_are_synced(database):
    def note(connection, cursor, statement, *_):
        if statement.startswith(("UPDATE", "DELETE FROM bnnverify_networks")):
            levels.append(cursor.connection.execute("PRAGMA synchronous").fetchone()[0])

    network, levels = NetworkFile.of_file("stored", b"{}"), []
    networks.save(database, network, "{}")
    sa.event.listen(sa.Engine, "before_cursor_execute", note)
    try:
        Jobs(database).end("j", "cancelled")
        Jobs(database).delete("j")
        networks.delete(database, network.digest)
    finally:
        sa.event.remove(sa.Engine, "before_cursor_execute", note)
    assert levels == [2, 2, 2]


@pytest.fixture
def disk(tmp_path):
    (path := tmp_path / "disk").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", path]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("a small file system cannot be mounted")
    yield path
    subprocess.run(["umount", "--lazy", path], check=True)


def test_a_full_disk(disk, tmp_path):
    with Process("serve", tmp_path, data_dir=disk / "data", threads=1) as service, service.client() as client:
        done = solve(client, "occlusion", SMALL)["id"]
        assert client.post("/sat", json={"dimacs": "c" + " " * (20 << 20) + "\np cnf 1 0"}).status_code == 507
        running = started(client, ENDLESS | {"timeout": 2})
        with suppress(OSError), (disk / "other").open("wb", buffering=0) as other:
            while True:
                other.write(os.urandom(4096))

        job = client.get(f"{running}?wait=240").json()
        assert job["state"] == "failed" and "disk is full" in job["error"]
        health, refused = client.get("/health"), client.post("/occlusion", json=SMALL)
        assert (health.status_code, health.json()["status"], refused.status_code) == (503, "full", 507)
        assert client.delete(f"/jobs/{done}").status_code == 204

        (disk / "other").unlink()
        until(lambda: client.get("/health").status_code == 200)
        solve(client, "occlusion", SMALL)
