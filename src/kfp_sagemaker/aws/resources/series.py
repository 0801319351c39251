"""Runs a fixed list of training jobs, several at a time, and watches them in their order."""

import contextlib
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice

from kfp_sagemaker.aws.client.session import Aws
from kfp_sagemaker.aws.instance_choices import chosen_type, job_resources
from kfp_sagemaker.aws.resources.capacity import has_instances
from kfp_sagemaker.aws.resources.jobs import PlannedJob, attempt_to_adopt, begin, run_job
from kfp_sagemaker.aws.resources.logs import Listener
from kfp_sagemaker.aws.resources.resource import Description, Resource
from kfp_sagemaker.aws.resources.stopping import guarding
from kfp_sagemaker.aws.resources.warm_pools import releasing_warm_pools

# Sees the next job through, as `run_job` does. The listener gets its log.
RunNext = Callable[[Listener], Description]


def has_choice(planned: PlannedJob) -> bool:
    """Whether it is still open which instance type the job gets."""
    choices = planned.policy.fallback.types or job_resources(planned.create.request).get(
        "InstancePreferences", []
    )
    return len(choices) > 1


@contextlib.contextmanager
def job_series(aws: Aws, jobs: Sequence[PlannedJob], parallel: int) -> Iterator[RunNext]:
    """Yields a function that runs the next job to its end, while up to `parallel` jobs run at once.

    All run on one instance type, so that their times can be compared. Where there is a choice, they run
    one by one until a job has got instances, and the rest then ask for that type alone.

    If the block raises, the jobs that were started ahead of their turn are treated as cancelled.
    """
    waiting = deque(enumerate(jobs))
    ahead: dict[int, Resource] = {}
    attempts: list[Resource] = []

    def note(index: int, job: Resource) -> None:
        ahead[index] = job
        attempts.append(job)

    def hand_over(index: int, job: Resource) -> None:
        ahead.pop(index, None)  # Only now does `run_job` guard it.
        attempts.append(job)

    def settle_type(job: Description) -> None:
        if waiting and has_choice(waiting[0][1]) and has_instances(job):
            for place, (index, planned) in enumerate(list(waiting)):
                waiting[place] = index, planned.only_on(chosen_type(job))

    def run_next(listener: Listener) -> Description:
        may_go_ahead = parallel > 1 and not has_choice(waiting[0][1])
        for index, planned in islice(waiting, parallel if may_go_ahead else 0):
            if index not in ahead and not begin(aws, planned, partial(note, index)):
                del ahead[index]
                break
        index, planned = waiting.popleft()
        return run_job(aws, planned, [listener], settle_type, partial(hand_over, index), ahead.get(index))

    # A retry runs a failed job again, which must get the type of the later jobs that it adopts.
    for planned in jobs:
        if has_choice(waiting[0][1]):
            settle_type(attempt_to_adopt(aws, planned) or {})

    with releasing_warm_pools(aws, attempts), guarding(ahead.values(), jobs[0].policy.on_cancel):
        yield run_next
