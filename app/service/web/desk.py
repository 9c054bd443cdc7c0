"""What the routes call. All that could block the event loop goes to a thread or to a reader process."""

import asyncio
import time
import uuid
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager, nullcontext, suppress
from functools import partial
from typing import Any, TypeVar

from starlette.requests import Request

from bnnverify.app.service.errors import Busy
from bnnverify.app.service.replica import Replica
from bnnverify.app.service.store.jobs import ACTIVE_STATES, Row
from bnnverify.app.service.web import reader
from bnnverify.model.errors import InputError, LimitError
from bnnverify.solvers.runtime.child import Crashed, OutOfMemory, Stopped
from bnnverify.solvers.runtime.pool import RUNTIME, ChildPool

T = TypeVar("T")

_READERS = 2
_LARGE = 1 << 20  # Bytes. Larger bodies take turns at one reader, which leaves the other to small ones.
_BODIES = 4  # Bodies of the largest size that may be in memory at once.
_READING = 120  # Seconds for parsing and checking one request.
_POLL = 0.5  # Seconds between two looks at a job whose bell has not rung.


class Desk:
    """`draining` turns true at a shutdown, when waiting requests get their job as it stands."""

    def __init__(self, replica: Replica) -> None:
        self.replica = replica
        self.draining: Callable[[], bool] = lambda: False
        prepare, memory = (f"{reader.__name__}:prepare", [replica.settings]), replica.settings.memory
        self._readers = ChildPool(_READERS, prepare, RUNTIME + memory // 2)
        self._reading, self._threads = ThreadPoolExecutor(_READERS), ThreadPoolExecutor(4)
        self._large = asyncio.Lock()
        self._held = 0
        self._waiters: dict[str, list[tuple[asyncio.AbstractEventLoop, asyncio.Event]]] = {}
        replica.bell.listeners.append(self._hear)

    def close(self) -> None:
        self.replica.bell.listeners.remove(self._hear)
        self._readers.close()

    async def call(self, function: Callable[..., T], *arguments: Any) -> T:
        """Run something that waits for the database."""
        return await asyncio.get_running_loop().run_in_executor(self._threads, function, *arguments)

    async def read(self, request: Request | None, function: Callable[..., T], *arguments: Any, slow: bool = False) -> T:
        """Run `function(body, *arguments)` in a reader process. One that is `slow` waits as a large body does."""
        async with self._body(request) as body, self._large if slow or sum(map(len, body)) > _LARGE else nullcontext():
            loop = asyncio.get_running_loop()
            return await loop.run_in_executor(self._reading, self._read, body, function.__name__, arguments)

    async def submit(self, request: Request, kind: str, key: str | None, wait: float) -> Row:
        job = uuid.uuid4().hex
        with self._listening(job) as ended:
            lane, accepted = await self.read(request, reader.submit, kind, job, key)
            self.replica.bell.ring(lane)
            if accepted == job and wait:  # There is no need to look at a new job before its bell rings.
                start = time.monotonic()
                await _wait(ended, min(wait, _POLL))
                wait -= time.monotonic() - start
        return await self.wait(accepted, wait)

    async def wait(self, job: str, seconds: float) -> Row:
        """The job once it has ended, or as it stands after `seconds`."""
        deadline = time.monotonic() + seconds
        with self._listening(job) as ended:
            while True:
                ended.clear()
                row = await self.call(self.replica.jobs.read, job)
                left = deadline - time.monotonic()
                if row.state not in ACTIVE_STATES or left <= 0 or self.draining():
                    return row
                await _wait(ended, min(left, _POLL))

    @contextmanager
    def _listening(self, job: str) -> Iterator[asyncio.Event]:
        waiter = asyncio.get_running_loop(), asyncio.Event()
        self._waiters.setdefault(job, []).append(waiter)
        try:
            yield waiter[1]
        finally:
            self._waiters[job].remove(waiter)
            if not self._waiters[job]:
                del self._waiters[job]

    def _hear(self, topic: str) -> None:
        for loop, ended in list(self._waiters.get(topic, ())):
            loop.call_soon_threadsafe(ended.set)

    @asynccontextmanager
    async def _body(self, request: Request | None) -> AsyncIterator[list[bytes]]:
        """The body in the pieces that it came in."""
        limit, size, pieces = self.replica.settings.max_body, 0, []
        too_large = LimitError(f"body: larger than the limit of {limit:,} bytes")
        try:
            if request:
                if int(request.headers.get("content-length", 0)) > limit:
                    raise too_large
                async for piece in request.stream():
                    size, self._held = size + len(piece), self._held + len(piece)
                    if size > limit:
                        raise too_large
                    if size > _LARGE and self._held > _BODIES * limit:
                        raise Busy("too many large requests are being read")
                    pieces.append(piece)
            yield [piece for piece in pieces if piece] or [b""]
        finally:
            self._held -= size

    def _read(self, body: Sequence[bytes], function: str, arguments: Sequence[Any], retry: bool = True) -> Any:
        """A reader may have been killed from outside, so only a second crash is the request's fault."""
        memory, deadline = self.replica.settings.memory + RUNTIME, time.monotonic() + _READING
        try:
            with self._readers.borrow() as child:
                call = partial(child.call, stop=lambda: time.monotonic() > deadline, memory=memory)
                for piece in body[:-1]:
                    call(f"{reader.__name__}:receive", [piece])
                return call(f"{reader.__name__}:{function}", [body[-1], *arguments])
        except Stopped as error:
            limit = "the memory limit" if isinstance(error, OutOfMemory) else f"the limit of {_READING} s"
            raise LimitError(f"body: reading it took more than {limit}") from None
        except Crashed:
            if not retry:
                raise InputError("body: a file in it is damaged, and crashed its reader") from None
        return self._read(body, function, arguments, retry=False)


async def _wait(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
