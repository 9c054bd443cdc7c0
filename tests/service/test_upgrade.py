"""A store that release 0.1.0 wrote opens whole, and the jobs that it left queued finish."""

import gzip
import json
from pathlib import Path

from benchmarks.servers import Process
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


def test_a_store_of_format_1(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/bnnverify.sqlite").write_bytes(gzip.decompress((STORE / "bnnverify.sqlite.gz").read_bytes()))
    with Process("serve", tmp_path, threads=1) as service, service.client() as client:
        for job, verdicts in RELEASED["pending"].items():
            ended = client.get(f"/jobs/{job}?wait=240").json()
            assert (ended["state"], ended["verdicts"]) == ("done", verdicts), ended
        for path, released in RELEASED["replies"].items():
            assert trimmed(client.get(path).json(), released) == released, path

        jobs = client.get("/jobs").json()["items"]
        assert len(jobs) == 11 and {client.get(f"/jobs/{job['id']}/input").status_code for job in jobs} == {200}
        network = next(path for path in RELEASED["replies"] if path.startswith("/networks/")).rpartition("/")[2]
        body = {"network": network, "image": file((EXAMPLES / "digit.png").read_bytes()), "range": [0, 1]}
        assert solve(client, "occlusion", body | {"size": [1, 1]})["verdicts"] == {"robust": 1}
