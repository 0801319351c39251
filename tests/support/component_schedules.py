"""Seeded schedules of faults around inference components, and one fault at each call in turn.

A run deploys a base and then an adapter on it, as a pipeline that fine-tunes for one task does. A rival is
another task's run, with the same base or with a second one on the same endpoint.
"""

import contextlib
import copy
from collections import Counter
from functools import cache, cached_property, partial

from botocore.exceptions import ClientError

from kfp_sagemaker.aws.resources.components import NAME, STATUS, base_of, copy_counts
from kfp_sagemaker.aws.resources.kinds import ENDPOINT, INFERENCE_COMPONENT, MODEL
from kfp_sagemaker.core.errors import InputError
from kfp_sagemaker.operations.components.served_model import ServedModel
from support.components import (
    BASE,
    CRASH,
    TO_ZERO,
    deploy_adapter,
    deploy_base,
    instance_range,
    language_world,
    put_adapter,
    scale_to,
    weights_of,
)
from support.fault_schedules import Schedule, copy_account, run_planned
from support.simulated import Behaviour, Killed, World, at_call

_READS = ("Describe", "List", "Get", "Head", "BatchGet")

# Before Python 3.12 all objects of a class share one lock for a cached property. Real steps are processes,
# but here they are threads that give way at each call, and one that held the lock would block its rival.
for _attribute in vars(ServedModel).values():
    if isinstance(_attribute, cached_property):
        _attribute.lock = contextlib.nullcontext()


class _WatchedComponents(World):
    """Holds every call to what must always be true of the components, and keeps what each has served."""

    def __init__(self, start):
        super().__init__()
        copy_account(_account(start), self)
        self.serve = lambda model: CRASH if weights_of(model) == "crash" else Behaviour(3)
        self.load = lambda url: Behaviour(1, failure="no tensors" * ("broken" in url))
        self.provision = lambda _: Behaviour(1)
        self.served, self.must_stay, self.sent = [], set(), []

    def content_of(self, specification):
        if "ModelName" in specification:
            return weights_of(self.hosted(MODEL)[specification["ModelName"]])
        return specification["Container"]["ArtifactUrl"]

    def serving(self):
        """The weights or the URL of each component that is in service on an endpoint."""
        endpoint = self.hosted(ENDPOINT).get("chat")
        if not endpoint or endpoint["EndpointStatus"] == "Deleting":
            return {}
        return {
            name: self.content_of(each["Specification"])
            for name, each in self.hosted(INFERENCE_COMPONENT).items()
            if each[STATUS] in ("InService", "Updating") and each["CreationTime"] >= endpoint["CreationTime"]
        }

    def _apply(self, operation, method, request):
        self.served.append(before := self.serving())
        reply = super()._apply(operation, method, request)
        self.sent.append(operation)
        if operation == "UpdateInferenceComponent":
            assert self.content_of(request["Specification"]) != before[request[NAME]], "a duplicate update"
        if operation.startswith("Delete"):
            assert self.must_stay <= self.serving().keys(), "a component in service was deleted"
        return reply

    def check_left_clean(self):
        assert not (self.hosted(INFERENCE_COMPONENT) or self.targets or self.alarms), "an orphan"


@cache
def _account(start):
    """An account that is `empty`, or whose base and adapter are `awake` or `asleep`."""
    world = language_world()
    put_adapter(world, "broken.tar.gz")
    if start != "empty":
        deploy_base(world, autoscaling=TO_ZERO, run_key="earlier")
        deploy_adapter(world, name="tonight", run_key="earlier")
        scale_to(world, 2 if start == "awake" else 0)
    world.clock.sleep(3600)
    return world


def component_schedule(seed, runs):
    start = ("empty", "awake", "asleep")[seed % 3]
    world = _WatchedComponents(start)
    schedule = Schedule(seed, world, run_planned)
    chance, ranges = schedule.chance, {}
    world.config_lag, world.must_stay = chance.choice([0, 0, 8]), set(world.serving())

    def step(process, operation, inputs, content):
        starts = []
        on_attempt, refusals = lambda: starts.append(len(world.served)), (InputError,)
        if outputs := schedule.step(process, operation, inputs, on_attempt, refusals):
            served = [each.get(inputs["name"]) for each in world.served[starts[-1] :]]
            assert content in served and "crash" not in content and "broken" not in content, "a false success"
            world.must_stay.add(inputs["name"])
        return outputs

    def one_run(run_key, process):
        name = chance.choice(["base", "base", "base" if run_key == "tonight" else "other"])
        model = chance.choice(["v1", "v1-again", "v1-again", "v2", "crash"])
        inputs = BASE | {"name": name, "model_name": model, "autoscaling": TO_ZERO, "run_key": run_key}
        inputs["on_cancel"] = chance.choice(["stop", "detach"])
        if not step(process, "deploy_inference_component", inputs, model.removesuffix("-again")):
            return
        ranges[name] = TO_ZERO["max"]
        url = f"s3://bucket/{chance.choice(['a', 'b', 'b', 'broken'])}.tar.gz"
        inputs = {"name": run_key, "base": name, "adapter_url": url, "run_key": run_key}
        if step(process, "deploy_adapter", inputs, url):
            assert f"kfp-sagemaker-wake/inference-component/{run_key}" in world.alarms, "nothing wakes it"

    def autoscaling(process):
        schedule.spare(process)
        for _ in range(chance.choice([0, 0, 3])):
            process.sleep(chance.choice([0, 1, 4, 100]))
            with contextlib.suppress(ClientError):
                if "inference-component/base" in world.targets:
                    world.set_copies("base", chance.randint(0, 4))

    def clean_up(process):
        world.must_stay = set()
        for name in ("base", "other"):
            if schedule.step(process, "delete_inference_component", {"name": name}) is None:
                schedule.spare(process)
                run_planned("delete_inference_component", process.connect(), name=name)

    schedule.play(autoscaling, *(partial(one_run, run_key) for run_key in ("tonight", "rival")[:runs]))
    if ranges:
        assert instance_range(world)[0] == 0 < instance_range(world)[1] - sum(ranges.values()), "no room"
    for name in ranges:
        assert len(world.targets[f"inference-component/{name}"]["policies"]) == 2, "lost autoscaling"
    schedule.play(clean_up)
    world.check_left_clean()
    return schedule.tally


_BASE = BASE | {"autoscaling": TO_ZERO, "run_key": "tonight"}
_ADAPTER = {"base": "base", "adapter_url": "s3://bucket/b.tar.gz", "run_key": "tonight"}
# The state that each starts from, its operation, and its inputs.
STEPS = {
    "a new base": ("empty", "deploy_inference_component", _BASE | {"model_name": "v1"}),
    "a new model": ("awake", "deploy_inference_component", _BASE | {"model_name": "v2"}),
    "a second base": ("awake", "deploy_inference_component", _BASE | {"name": "other", "model_name": "v2"}),
    "a new adapter": ("asleep", "deploy_adapter", _ADAPTER | {"name": "task"}),
    "new weights for an adapter": ("asleep", "deploy_adapter", _ADAPTER | {"name": "tonight"}),
    "a deletion": ("awake", "delete_inference_component", {"name": "base"}),
}


def _outcome(world):
    """What a step must leave, however often it was tried."""
    components = {
        name: (each[STATUS], each["Specification"], not base_of(each) and copy_counts(each))
        for name, each in world.hosted(INFERENCE_COMPONENT).items()
    }
    policies = {key: sorted(each["policies"]) for key, each in world.targets.items()}
    changes = Counter(call for call in world.sent if call.startswith(("Create", "Update")))
    return copy.deepcopy((components, policies, sorted(world.alarms), instance_range(world), changes))


def fault_at_each_call(step, fault, only_changes=False):
    """Runs a step once for each of its calls, with the fault at that call, and retries it after a kill.

    Returns how many calls that were. `only_changes` leaves out those that only read.
    """
    start, operation, inputs = STEPS[step]
    undisturbed, calls = _WatchedComponents(start), []
    undisturbed.fault = calls.append
    run_planned(operation, undisturbed.connect(), **inputs)
    numbers = [n for n, call in enumerate(calls, 1) if not (only_changes and call.startswith(_READS))]
    for number in numbers:
        world = _WatchedComponents(start)
        world.fault = at_call(number, fault)
        try:
            run_planned(operation, world.connect(), **inputs)
        except Killed:
            run_planned(operation, world.connect(), **inputs)
        assert _outcome(world) == _outcome(undisturbed), f"{fault} at call {number}, {calls[number - 1]}"
    return len(numbers)


COMPONENT_SCHEDULES = {
    "a base and an adapter": partial(component_schedule, runs=1),
    "a base, an adapter and a rival run": partial(component_schedule, runs=2),
}
