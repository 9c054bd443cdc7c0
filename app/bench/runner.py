"""Every instance under every setting, each in a worker process that is killed if it overstays."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import partial
from threading import Event
from typing import Any

from bnnverify.app.bench.journal import Journal, fingerprint
from bnnverify.app.bench.records import HAS_WITNESS, Instance, Record, Setting
from bnnverify.model.errors import BnnVerifyError, InputError
from bnnverify.model.queries import Options
from bnnverify.solvers.runtime import child, pool
from bnnverify.solvers.runtime.limits import Limits
from bnnverify.solvers.runtime.threads import cores
from bnnverify.solvers.runtime.watchdog import watched

_TRIAL = "bnnverify.app.bench.trial:timed"
_GRACE = 1.0  # Seconds past the time-out in which a worker may end by itself, and so stay warm.
_OVERHEAD = 1 << 30  # Bytes that a worker may take beyond its solver's limit, for libraries and networks.


def run(
    instances: Sequence[Instance],
    settings: Sequence[Setting],
    jobs: int = 1,
    memory: int | None = None,
    journal: Journal | None = None,
    report: Callable[[Record], None] = lambda record: None,
) -> list[Record]:
    """The records, instance by instance. `report` gets each as it ends, and the journal's are not run again."""
    defaults = {"timeout": Options().timeout, "threads": max(cores() // jobs, 1)}
    limit, stop = memory or Limits.memory, Event()

    def work(instance: Instance, setting: Setting) -> Record:
        options = defaults | instance.options | setting.options
        attempt = partial(_attempt, instance, setting, options, limit, stop)
        if journal is None:
            return attempt().judged(instance.expected)
        key = fingerprint(instance, setting, options, limit)
        record = journal.get(key)
        if record is None:
            record = attempt()
            if not stop.is_set() and record.status != "failed":
                journal.add(key, record)
        return record.judged(instance.expected)

    threads = ThreadPoolExecutor(jobs)
    try:
        futures = [threads.submit(work, instance, setting) for instance in instances for setting in settings]
        for future in as_completed(futures):
            report(future.result())
    finally:
        stop.set()
        threads.shutdown(cancel_futures=True)
    return _cross_checked([future.result() for future in futures])


def _attempt(instance: Instance, setting: Setting, options: dict[str, Any], memory: int, stop: Event) -> Record:
    timeout = float(options["timeout"])
    record = partial(Record, instance=instance.name, setting=setting.name, timeout=timeout)
    try:
        with pool.borrow(_TRIAL) as worker:
            arguments = setting.solver, instance, options, memory
            verdict, engine, seconds = watched(worker, _TRIAL, arguments, _GRACE, memory + _OVERHEAD, stop=stop.is_set)
    except child.Stopped as error:
        return record(status="unsolved", seconds=timeout, message=str(error))
    except BnnVerifyError as error:
        return record(status="refused" if isinstance(error, InputError) else "failed", message=str(error))
    status = "solved" if verdict in HAS_WITNESS and seconds <= timeout else "unsolved"
    return record(status=status, verdict=verdict, engine=engine, seconds=seconds)


def _cross_checked(records: list[Record]) -> list[Record]:
    """Where no answer is expected, a witness under one setting refutes a proof under another."""
    witnessed = {record.instance: record.verdict for record in records if HAS_WITNESS.get(record.verdict)}
    return [
        record.model_copy(update={"status": "wrong", "message": f"{record.verdict}, but another run has a witness"})
        if record.expected is None and HAS_WITNESS.get(record.verdict) is False and record.instance in witnessed
        else record
        for record in records
    ]
