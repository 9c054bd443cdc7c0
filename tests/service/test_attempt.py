"""What becomes of a part whose solver is killed for a limit."""

import pytest

import bnnverify
from bnnverify.app.service.settings import Settings
from bnnverify.app.service.store.jobs import ResultRow
from bnnverify.app.service.store.packing import unpack_text
from bnnverify.app.service.work.attempt import Attempt
from bnnverify.solvers.runtime.child import OutOfMemory
from bnnverify.solvers.runtime.watchdog import Overdue, Pulse
from tests.service.cases import IMAGE, PAPER


@pytest.mark.parametrize(("kill", "reason"), [(Overdue(2), "timeout"), (OutOfMemory(), "memory")])
def test_only_the_image_at_the_kill_is_unknown(kill, reason):
    class Store:
        def add(self, job, rows):
            stored.extend(bnnverify.Result.model_validate_json(unpack_text(row.result)) for row in rows)
            return len(stored) == 3

    def call(function, stop=None):
        if function == "give_up":
            return len(stored), found.model_copy(update={"verdict": bnnverify.Verdict.UNKNOWN, "reason": "timeout"})
        attempt._hear(Pulse([ResultRow.of(len(stored), found)], 2, 0))
        if len(stored) == 1:
            raise kill
        return True

    stored, found = [], bnnverify.occlusion(PAPER, IMAGE, size=(2, 2))
    attempt = Attempt(Settings(), None, Store(), "j", 0, lambda: 9)
    attempt._call = call
    assert attempt.run() and attempt.completed
    assert [result.reason for result in stored] == [None, reason, None] and stored[1].seconds == 2
