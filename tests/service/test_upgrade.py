"""A store that release 0.1.0 wrote opens whole, and the jobs that it left queued finish."""

import gzip
import json
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy as sa

from benchmarks.servers import Process
from bnnverify.app.service.settings import Settings
from bnnverify.app.service.store import queue
from bnnverify.app.service.store.database import Database
from tests.service.cases import EXAMPLES, file, solve

STORE = Path(__file__).parent / "stores/format-1"
RELEASED = json.loads((STORE / "replies.json").read_text())


def trimmed(found, released):
    """A reply without the fields that were added after the release."""
    if isinstance(found, dict) and isinstance(released, dict):
        return {name: trimmed(value, released[name]) for name, value in found.items() if name in released}
    if isinstance(found, list) and isinstance(released, list) and len(found) == len(released):
        return list(map(trimmed, found, released))
    return found


def copy_to_postgresql(source, database):
    """The service's tables as they are, and the tickets through DBOS."""
    tables, engine = sa.MetaData(), sa.create_engine(f"sqlite:///{source}")
    tables.reflect(engine, only=lambda name, _: name.startswith("bnnverify_"))
    for column in (column for table in tables.sorted_tables for column in table.columns):
        column.type, column.autoincrement = column.type.as_generic(), False
    with engine.connect() as old, database.begin() as new:
        tables.create_all(new)
        for table in tables.sorted_tables:
            new.execute(table.insert(), old.execute(table.select()).mappings().all())
        tickets = old.exec_driver_sql("SELECT workflow_uuid FROM workflow_status").scalars().all()
    engine.dispose()
    return [ticket.split(":") for ticket in tickets]


@pytest.mark.parametrize("store", ["sqlite", "postgresql"])
def test_a_store_of_format_1(store, request, tmp_path):
    (source := tmp_path / "data/bnnverify.sqlite").parent.mkdir()
    source.write_bytes(gzip.decompress((STORE / "bnnverify.sqlite.gz").read_bytes()))
    url = request.getfixturevalue("cluster").new_database() if store == "postgresql" else None
    database = Database(Settings(database_url=url, data_dir=source.parent))
    tickets = copy_to_postgresql(source, database) if url else []
    with closing(database), Process("serve", tmp_path, threads=1, database_url=url) as service:
        client = service.client()
        for job, lane, start in tickets:
            queue.client(database).enqueue(queue.ticket(lane, job, int(start)), job, int(start))
        for job, verdicts in RELEASED["pending"].items():
            ended = client.get(f"/jobs/{job}?wait=240").json()
            assert (ended["state"], ended["verdicts"]) == ("done", verdicts), ended
        for path, released in RELEASED["replies"].items():
            assert trimmed(client.get(path).json(), released) == released, path

        jobs = client.get("/jobs").json()["items"]
        assert len(jobs) == 11 and {client.get(f"/jobs/{job['id']}/input").status_code for job in jobs} == {200}
        results = [result for job in jobs for result in client.get(f"/jobs/{job['id']}/results").json()["items"]]
        assert len(results) == 18 and {result["query"]["arithmetic"] for result in results} == {"exact"}
        network = next(path for path in RELEASED["replies"] if path.startswith("/networks/")).rpartition("/")[2]
        body = {"network": network, "image": file((EXAMPLES / "digit.png").read_bytes()), "range": [0, 1]}
        assert solve(client, "occlusion", body | {"size": [1, 1]})["verdicts"] == {"robust": 1}
