"""Prometheus metrics. Counters are this process's own; the gauge of jobs is the whole store's."""

from collections import Counter as Tally
from collections.abc import Iterable

from prometheus_client import Counter, Gauge, Histogram

REQUESTS = Counter("bnnverify_requests", "HTTP requests.", ["method", "route", "status"])
SECONDS = Histogram("bnnverify_request_seconds", "Time to answer a request, waiting included.", ["route"])
ACTIVE = Gauge("bnnverify_jobs", "Unfinished jobs in the store.", ["state"])
JOBS = Counter("bnnverify_jobs_ended", "Jobs that this process ended.", ["state"])
RESULTS = Counter("bnnverify_results", "Results that this worker found.", ["verdict"])
CRASHES = Counter("bnnverify_solver_crashes", "Solver processes that died during a job.")
KILLS = Counter("bnnverify_solver_kills", "Solver processes that were killed for overrunning a limit.")


def count_results(verdicts: Iterable[str]) -> None:
    for verdict, count in Tally(verdicts).items():
        RESULTS.labels(verdict).inc(count)
