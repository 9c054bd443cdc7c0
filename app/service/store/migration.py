"""From format 1 to format 2, within the caller's transaction."""

import json

import sqlalchemy as sa

from bnnverify.app.service.store import tables
from bnnverify.app.service.store.packing import abridged, pack_text

_BATCH = 200
_RESULTS = sa.text(
    "SELECT job, place, result FROM bnnverify_results WHERE (job, place) > (:job, :place) ORDER BY job, place LIMIT :n"
)
_INPUTS = sa.text(
    "SELECT job, kind, options, source, subject, total FROM bnnverify_inputs JOIN bnnverify_jobs ON id = job "
    "WHERE job > :job ORDER BY job LIMIT :n"
)
_FORGET_RESULTS = sa.text("DELETE FROM bnnverify_results WHERE (job, place) <= (:job, :place)")
_SET_OPTIONS = sa.text("UPDATE bnnverify_inputs SET options = :options WHERE job = :job")
_SET_REQUEST = sa.text("UPDATE bnnverify_jobs SET request = :request WHERE id = :job")
_EXACT = {"arithmetic": "exact"}  # Format 1 knew no other, so its results proved that, and its queued jobs ask it.


def from_format_1(connection: sa.Connection) -> None:
    run = connection.exec_driver_sql
    run("DROP TABLE bnnverify_heartbeats")
    tables.metadata.create_all(connection)
    run(f"ALTER TABLE bnnverify_networks ADD beside {sa.LargeBinary().compile(connection.dialect)}")
    run("ALTER TABLE bnnverify_jobs ADD request TEXT NOT NULL DEFAULT '{}'")
    run(
        "INSERT INTO bnnverify_sources (job, place, origin, digest, file) "
        "SELECT id, 0, source, subject, file FROM bnnverify_jobs JOIN bnnverify_inputs ON id = job"
    )
    run("ALTER TABLE bnnverify_inputs DROP file")
    _inputs(connection)
    _results(connection)
    run("ALTER TABLE bnnverify_jobs DROP source")
    run("ALTER TABLE bnnverify_jobs DROP subject")
    run("DROP TABLE bnnverify_results")


def _inputs(connection: sa.Connection) -> None:
    last = ""
    while rows := connection.execute(_INPUTS, {"job": last, "n": _BATCH}).all():
        changes = []
        for row in rows:
            options = json.loads(row.options) | _EXACT
            files = {"dimacs" if row.source == "dimacs" else "network": row.subject if row.source == "stored" else ...}
            if row.kind in ("occlusion", "robustness"):
                files["image" if row.total == 1 else "images"] = ...
            changes.append({"job": row.job, "options": json.dumps(options), "request": abridged(files | options)})
        connection.execute(_SET_OPTIONS, changes)
        connection.execute(_SET_REQUEST, changes)
        last = rows[-1].job


def _results(connection: sa.Connection) -> None:
    """Each batch frees more room than the next needs, so SQLite's file does not grow."""
    last = {"job": "", "place": 0}
    while rows := connection.execute(_RESULTS, last | {"n": _BATCH}).all():
        new = []
        for job, place, text in rows:
            result = json.loads(text)
            result["query"] |= _EXACT
            packed = pack_text(json.dumps(result, separators=(",", ":")))
            new.append({"job": job, "place": place, "verdict": result["verdict"], "result": packed})
        last = {"job": rows[-1].job, "place": rows[-1].place}
        connection.execute(_FORGET_RESULTS, last)
        connection.execute(tables.results.insert(), new)
