"""Starting, stopping, secrets and the store's upkeep."""

import sqlite3
import stat
from contextlib import closing

import pytest

from benchmarks.servers import Process
from bnnverify.app.service.settings import Settings
from bnnverify.app.service.store.database import Database
from bnnverify.app.service.web.access import stored_token
from bnnverify.model.errors import InputError
from tests.service.cases import SMALL, gone, solve, solver_of, started, until
from tests.shared import ROOT


def test_a_generated_token_and_a_graceful_restart(tmp_path):
    """These share a service, as each start takes seconds. A lease of 600 s rules out recovery by heartbeat."""
    with Process("serve", tmp_path, threads=1, host="0.0.0.0", lease=600) as service:
        token = (tmp_path / "data/token").read_text().strip()
        assert token in service.output and stat.S_IMODE((tmp_path / "data/token").stat().st_mode) == 0o600
        for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": b"Bearer \xe9"}):
            stranger = service.client(headers=headers)
            assert {stranger.get(path).status_code for path in ("/jobs", "/metrics")} == {401}
            assert stranger.post("/occlusion", json=SMALL).status_code == 401
        assert {stranger.get(path).status_code for path in ("/", "/health", "/docs", "/page/main.js")} == {200}

        client = service.client(headers={"Authorization": f"Bearer {token}", "Host": "verifier.example"})
        finished, running = f"/jobs/{solve(client, 'occlusion', SMALL)['id']}", started(client)
        solver_of(service)
        family = service.family()
        assert service.stop() == 0
        until(lambda: all(map(gone, family)))

        service.start()
        solver_of(service)
        assert client.get(finished).json()["result"]["verdict"] == "non_robust"
        assert client.get(running).json()["state"] == "running"
        assert token not in service.output + service.log.read_text()
        assert "Traceback" not in service.log.read_text()


def test_a_store_from_a_newer_release_is_refused(tmp_path):
    database = Database(Settings(data_dir=tmp_path))
    database.set_up()
    with closing(sqlite3.connect(tmp_path / "bnnverify.sqlite")) as connection, connection:
        connection.execute("UPDATE bnnverify_stamp SET format = format + 1")
    with pytest.raises(InputError, match="the store has format 3"):
        database.set_up()


@pytest.mark.parametrize("url", ["mysql://u:secret@localhost/d", "postgresql://u:se@secret@localhost/d", "secret"])
def test_a_bad_database_url_is_not_repeated(url):
    with pytest.raises(InputError, match="database_url") as error:
        Database(Settings(database_url=url))
    assert "secret" not in str(error.value)


def test_a_bad_setting_is_named(monkeypatch):
    monkeypatch.setenv("BNNVERIFY_MAX_BODY", "plenty")
    with pytest.raises(InputError, match="max_body"):
        Settings.load()


def test_an_empty_token_file_lets_nobody_in(tmp_path):
    (tmp_path / "token").touch()
    with pytest.raises(InputError, match="is empty"):
        stored_token(tmp_path)


def test_the_manual_lists_every_setting():
    manual = (ROOT / "docs/deployment.md").read_text()
    assert [name for name in Settings.model_fields if f"| `{name.upper()}` |" not in manual] == []
