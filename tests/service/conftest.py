"""One service for all tests that leave it running, and one PostgreSQL cluster."""

from collections.abc import Iterator

import httpx
import pytest

from benchmarks.servers import Cluster, Process, postgres, postgres_programs


@pytest.fixture(scope="session")
def service(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Process]:
    limits = {"max_body": "4MiB", "max_queue": 8, "max_timeout": 600, "max_images": 500}
    with Process("serve", tmp_path_factory.mktemp("service"), threads=1, **limits) as process:
        yield process


@pytest.fixture
def client(service: Process) -> Iterator[httpx.Client]:
    with service.client() as client:
        yield client
        for state in ("queued", "running"):
            for job in client.get("/jobs", params={"state": state}).json()["items"]:
                client.delete(f"/jobs/{job['id']}")


@pytest.fixture(scope="session")
def cluster() -> Iterator[Cluster]:
    if not postgres_programs():
        pytest.skip("PostgreSQL's server programs are not installed")
    with postgres() as cluster:
        yield cluster
