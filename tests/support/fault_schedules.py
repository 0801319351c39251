"""Seeded schedules of faults around jobs and endpoints. Each asserts that nothing was lost or faked.

A run is a step with KFP's retries, and then its clean-up. Its calls are throttled, fail, lose their
replies and meet outages, and its process is killed or cancelled. A rival is another run with the same
names, at the same time.
"""

import contextlib
import copy
import json
import random
import threading
from collections import Counter
from functools import cache, partial
from unittest import mock

from kfp_sagemaker.aws.client.session import AwsError
from kfp_sagemaker.aws.resources.kinds import ENDPOINT, ENDPOINT_CONFIG
from kfp_sagemaker.aws.resources.names import run_of
from kfp_sagemaker.aws.resources.resource import NameTakenError
from kfp_sagemaker.core.errors import Cancelled, ServiceError
from kfp_sagemaker.operations import load_operation
from support.endpoints import LIVE, add_model, add_models, deploy, rejected, released_world, scale
from support.simulated import Behaviour, Killed, World
from support.simulated.turns import Turns
from support.steps import JOBS, KEYS, checked, run

_RUN_KEYS = ("tonight", "rival")
_DEATHS = ("kill_before", "kill_after", "cancel_before", "cancel_after")
_ATTEMPTS = 6
SCALING = {"min": 1, "max": 4, "invocations_per_instance": 100}


@cache
def _planned(operation, inputs):
    plan, planner = checked(operation, json.loads(inputs), World().connect())
    planner.raise_faults()
    return plan.work


def run_planned(operation, aws, **inputs):
    """As `run`, but it plans the same inputs only once. That takes as long as all of a release's calls."""
    return dict(load_operation(operation).run(_planned(operation, json.dumps(inputs)), aws))


def copy_account(source, world):
    """Gives `world` the resources and the time of another, which is too slow to make for each seed."""
    parts = ("_hosted", "_schedule", "tags", "groups", "targets", "alarms", "objects", "invocations")
    parts += ("container_logs",)
    vars(world).update(copy.deepcopy({part: getattr(source, part) for part in parts}))
    world.clock.time = source.clock.time


class Schedule:
    """The faults of one seed. `tally` counts what happened."""

    def __init__(self, seed, world, run=run):
        random.seed(seed)  # The jitter between retries.
        self.chance, self.world, self.tally = random.Random(seed), world, Counter()
        self.turns, self._outage_ends = Turns(world, self.chance), 0
        self._deaths, self._spared, self._run = {}, set(), run

    def play(self, *works):
        self.world.fault = self._counted_fault
        # Drawing a failed job's report takes a second, and has tests of its own.
        with (
            mock.patch("kfp_sagemaker.report.training.TrainingReport.html", lambda *_: "report"),
            mock.patch("kfp_sagemaker.report.tuning.TuningReport.html", lambda *_: "report"),
        ):
            self.turns.run(*works)
        self.world.fault = lambda _: None

    def step(self, process, operation, inputs, on_attempt=lambda: None, refusals=(NameTakenError,)):
        """The outputs, or None if no attempt succeeded. `refusals` are the input errors that it may meet."""
        self._deaths[process] = self.chance.choices(_DEATHS, k=self.chance.randrange(4))
        process.sleep(self.chance.choice([0, 0, 1, 4, 100]))
        for _ in range(self.chance.choice([1, _ATTEMPTS, _ATTEMPTS, _ATTEMPTS])):
            on_attempt()
            with contextlib.suppress(Cancelled, Killed, ServiceError, *refusals):
                outputs = self._run(operation, process.connect(), **inputs)
                self.tally["steps that succeeded"] += 1
                return outputs
            process.sleep(self.chance.choice([0, 10, 700]))
        self.tally["steps that failed"] += 1
        return None

    def spare(self, process):
        """Its calls meet no more faults."""
        self._spared.add(process)

    def _counted_fault(self, _operation):
        if fault := self._fault():
            self.tally["kills and cancellations" if fault in _DEATHS else "failed calls"] += 1
        return fault

    def _fault(self):
        chance, now, process = self.chance, self.world.clock.now(), self.turns.current
        if process in self._spared:
            return None
        if chance.random() < 0.003 and now > self._outage_ends:
            self._outage_ends = now + 600
        if now < self._outage_ends:
            return "outage"
        # A signal reaches a process's main thread only.
        if self._deaths[process] and chance.random() < 0.1 and threading.current_thread() is process.thread:
            return self._deaths[process].pop()
        return chance.choices([None, "throttle", "server_error", "lost_reply"], [7, 1, 1, 1])[0]


def job_schedule(seed, runs):
    world = World()
    schedule = Schedule(seed, world)
    chance = schedule.chance
    operation, naming = chance.choice(list(JOBS)), chance.choice([{}, {"job_name": "mine"}])
    world.quota, owners = chance.choice([None, 1]), {}

    def statuses(run_key):
        jobs = (job for job in world.jobs.values() if run_of(job.request) == run_key)
        return {job.name: job.status(world.clock.now()) for job in jobs}

    def behave(request):
        earlier = statuses(run_of(request))
        assert set(earlier.values()) <= {"Failed", "Stopped"}, f"a duplicate of {earlier}"
        failure = "AlgorithmError: boom" * (chance.random() < 0.3)
        return Behaviour(seconds=chance.choice([0.1, 5, 300]), failure=failure, lines=["a", "b"])

    def stop(kind, request, send=world._stop):
        if job := world.jobs.get(request[kind.name_field]):
            assert run_of(job.request) == owners[schedule.turns.current], "a run stopped its rival's job"
        return send(kind, request)

    def one_run(run_key, process):
        owners[process] = run_key
        keys = KEYS | {"run_key": run_key, "on_cancel": chance.choice(["stop", "detach"])}
        if outputs := schedule.step(process, operation, JOBS[operation] | keys | naming):
            completed = [name for name, status in statuses(run_key).items() if status == "Completed"]
            assert completed == [outputs.get("job_name") or outputs["hpo_job_name"]], "a false success"
        else:
            schedule.spare(process)
            run("stop_jobs", process.connect(), run_key=run_key)
        assert "InProgress" not in statuses(run_key).values(), "an orphan"

    world.behave, world._stop = behave, stop
    schedule.play(*(partial(one_run, run_key) for run_key in _RUN_KEYS[:runs]))
    return schedule.tally


class _WatchedHosting(World):
    """Holds every call to what must always be true of the endpoint, and keeps what it has served."""

    def __init__(self):
        super().__init__()
        self.served, self.must_stay = [], False

    def endpoint(self):
        return self.hosted(ENDPOINT).get("live")

    def model_of(self, holder):
        config = self.hosted(ENDPOINT_CONFIG).get(holder["EndpointConfigName"])
        assert config, "the endpoint's config was deleted"
        return config["ProductionVariants"][0]["ModelName"]

    def _apply(self, operation, method, request):
        before = self.endpoint()
        serving = before and before["EndpointStatus"] == "InService" and self.model_of(before)
        if serving:
            self.served.append((before["EndpointConfigName"], serving))
        reply = super()._apply(operation, method, request)
        if operation == "UpdateEndpoint":
            assert self.model_of(request) != serving, "a duplicate update"
        if (after := self.endpoint()) and after["EndpointStatus"] != "Deleting":
            for holder in filter(None, (after, after.get("PendingDeploymentSummary"))):
                self.model_of(holder)
        else:
            assert not self.must_stay, "an endpoint in service was deleted"
        return reply


def endpoint_schedule(seed, runs):
    world = _WatchedHosting()
    schedule = Schedule(seed, world)
    chance = schedule.chance
    earlier = chance.choice([[], ["one"], ["one"], ["crash"], ["one", "crash"]])
    add_model(add_models(world, *earlier), "three")
    world.clock.sleep(3600)
    world.config_lag, world.must_stay = chance.choice([0, 0, 8]), "one" in earlier
    naming = chance.choice([{}, {}, {"endpoint_config_name": "mine"}])

    def one_run(run_key, process):
        model = chance.choice(["one", "two", "three", "crash"])
        keys = KEYS | {"run_key": run_key, "on_cancel": chance.choice(["stop", "detach"])}
        starts = []
        inputs = LIVE | keys | naming | {"model_name_1": model}
        if outputs := schedule.step(process, "deploy", inputs, lambda: starts.append(len(world.served))):
            assert (outputs["endpoint_config_name"], model) in world.served[starts[-1] :], "a false success"

    def autoscaling(process):
        schedule.spare(process)
        for _ in range(chance.choice([0, 0, 3])):
            process.sleep(chance.choice([0, 1, 4, 100]))
            with contextlib.suppress(AwsError):
                scale(world, chance.randint(1, 4))

    def clean_up(process):
        world.must_stay = False
        if schedule.step(process, "delete_endpoint", {"endpoint_name": "live"}) is None:
            schedule.spare(process)
            run("delete_endpoint", process.connect(), endpoint_name="live")
        assert not world.endpoint(), "an orphan"

    schedule.play(autoscaling, *(partial(one_run, run_key) for run_key in _RUN_KEYS[:runs]))
    schedule.play(clean_up)
    return schedule.tally


@cache
def _four_releases(scales, last_type):
    world = released_world(1, 2, 3, autoscaling=SCALING if scales else {})
    deploy(world, "v4", instance_type=last_type, run_key="run-4")
    return world


def rollback_schedule(seed, runs):
    """Each run rolls back once, and is retried until it has succeeded."""
    world = _WatchedHosting()
    schedule = Schedule(seed, world, run_planned)
    chance = schedule.chance
    copy_account(_four_releases(chance.choice([False, True]), chance.choice(["", "ml.c5.large"])), world)
    world.serve = lambda _: Behaviour(1)
    world.clock.sleep(3600)
    world.must_stay, world.served = True, []
    policies = {key: set(each["policies"]) for key, each in world.targets.items()}

    def one_run(run_key, process):
        inputs, starts = KEYS | {"run_key": run_key, "endpoint_name": "live"}, []
        outputs = schedule.step(process, "rollback", inputs, lambda: starts.append(len(world.served)))
        if outputs is None:
            schedule.spare(process)
            starts.append(len(world.served))
            outputs = run("rollback", process.connect(), **inputs)
        served = dict(world.served[starts[-1] :])
        assert served.get(outputs["endpoint_config_name"], "v4") != "v4", "a false success"

    def autoscaling(process):
        schedule.spare(process)
        for _ in range(chance.choice([0, 0, 3])):
            process.sleep(chance.choice([0, 1, 4, 100]))
            with contextlib.suppress(AwsError):
                scale(world, chance.randint(1, 4))

    schedule.play(autoscaling, *(partial(one_run, run_key) for run_key in _RUN_KEYS[:runs]))
    numbers = [int(model.removeprefix("v")) for _, model in world.served]
    assert numbers == sorted(numbers, reverse=True), "what was rolled back served again"
    # Two rollbacks that overlap count as one.
    assert 4 - runs <= numbers[-1] < 4, "it went back too far"
    assert rejected(world) == list(range(numbers[-1] + 1, 5)), "the wrong versions are rejected"
    assert {key: set(each["policies"]) for key, each in world.targets.items()} == policies, "lost autoscaling"
    return schedule.tally


SCHEDULES = {
    "a job": partial(job_schedule, runs=1),
    "a job and a rival run": partial(job_schedule, runs=2),
    "an endpoint": partial(endpoint_schedule, runs=1),
    "an endpoint and a rival run": partial(endpoint_schedule, runs=2),
    "a rollback": partial(rollback_schedule, runs=1),
    "a rollback and a rival run": partial(rollback_schedule, runs=2),
}
