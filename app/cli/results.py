"""Print a task's results as they come, and the exit status that they add up to."""

from contextlib import closing

from bnnverify.api.task import Task
from bnnverify.app.cli.evidence import Evidence
from bnnverify.app.cli.progress import Display
from bnnverify.app.cli.wording import Tally, in_full, line
from bnnverify.model.results import Verdict

VIOLATION, UNDECIDED = 1, 3


def print_results(task: Task, json: bool, evidence: Evidence | None = None) -> Tally:
    """A line for each image of a data set, and else the one result in full."""
    tally = Tally()
    with Display(len(task)) as display, closing(task.results(display.report)) as results:
        for index, result in enumerate(results):
            tally.add(result)
            if json:
                display.advance(result.model_dump_json())
            else:
                display.advance(line(result) if len(task) > 1 else in_full(result, task.network.labels))
            if evidence:
                evidence.write(index, result)
    return tally


def exit_status(tally: Tally) -> int:
    if tally.verdicts[Verdict.NON_ROBUST] or tally.verdicts[Verdict.DIFFERENT]:
        return VIOLATION
    return UNDECIDED if tally.verdicts[Verdict.UNKNOWN] else 0
