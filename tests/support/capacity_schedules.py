"""Seeded schedules of faults around a job whose step tries several instance types itself."""

from functools import partial

from kfp_sagemaker.aws.instance_choices import chosen_type
from kfp_sagemaker.aws.resources.names import run_of
from support.fault_schedules import Schedule, run_planned
from support.simulated import Behaviour, World
from support.steps import KEYS, TRAIN, TRANSFORM, run

_TYPES = ["ml.m5.large", "ml.c5.xlarge", "ml.m4.xlarge"]
_SPOT = {"spot_instance": True, "max_run_time": 600, "max_wait_time": 600, "capacity_wait": 5}
_STEPS = [("train", TRAIN | _SPOT), ("batch_transform", TRANSFORM)]


def capacity_schedule(seed, runs):
    world = World()
    world.connect().call("sagemaker", "CreateModel", ModelName="model")
    schedule = Schedule(seed, world, run_planned)
    chance = schedule.chance
    operation, inputs = chance.choice(_STEPS)
    inputs = inputs | KEYS | {"instance_type": _TYPES} | chance.choice([{}, {"job_name": "mine"}])
    world.scarce = set(chance.sample(_TYPES, chance.choice([1, 2, 2, 3])))
    first_free = [each for each in _TYPES if each not in world.scarce][:1]

    def jobs(run_key, *statuses):
        own = (job for job in world.jobs.values() if run_of(job.request) == run_key)
        return [job for job in own if job.status(world.clock.now()) in statuses]

    def behave(request):
        assert not jobs(run_of(request), "InProgress", "Stopping", "Completed"), "a duplicate"
        return Behaviour(chance.choice([0.1, 5, 60]), "AlgorithmError: boom" * (chance.random() < 0.2))

    def one_run(run_key, process):
        keys = {"run_key": run_key, "on_cancel": chance.choice(["stop", "detach"])}
        if outputs := schedule.step(process, operation, inputs | keys):
            completed = jobs(run_key, "Completed")
            assert [job.name for job in completed] == [outputs["job_name"]], "a false success"
            assert [chosen_type(job.request) for job in completed] == first_free, "a free type was skipped"
        else:
            schedule.spare(process)
            run("stop_jobs", process.connect(), run_key=run_key)
        assert not jobs(run_key, "InProgress"), "an orphan"

    world.behave = behave
    schedule.play(*(partial(one_run, run_key) for run_key in ("tonight", "rival")[:runs]))
    return schedule.tally


CAPACITY_SCHEDULES = {
    "a job on several types": partial(capacity_schedule, runs=1),
    "a job on several types and a rival run": partial(capacity_schedule, runs=2),
}
