"""A simulated account that runs searches over one parameter, x."""

import itertools
import json

from kfp_sagemaker.operations.search import OPERATION
from kfp_sagemaker.step.execute import execute
from support.simulated import Behaviour, World
from support.studies import MINIMIZE

X = {"type": "float", "low": 0, "high": 1}
RANDOM = {"strategy": "random", "max_trials": 6, "parallel": 2, "objective": MINIMIZE, "space": {"x": X}}
PBT = RANDOM | {"strategy": "pbt", "settings": {"population": 2, "generations": 3, "mutations": {"x": X}}}
INPUTS = {
    "image": "trainer",
    "role": "arn:aws:iam::123456789012:role/trainer",
    "model_artifact_path": "s3://bucket/out",
    "job_name": "s",
}


def reporting(*curve, seconds=5, **more):
    finite = [value for value in curve if value == value]
    metrics = {"loss": finite[-1]} if finite else {}
    return Behaviour(seconds, metrics=metrics, lines=[f"loss={value}" for value in curve], **more)


class Account(World):
    """Its program appends x to its checkpoint. The loss is x, unless `special` names the job."""

    def __init__(self, special=None, seconds=5, **options):
        super().__init__(self._program, **options)
        self.special, self.seconds = special or {}, seconds

    def _program(self, request):
        x = request["HyperParameters"]["x"]
        if "CheckpointConfig" in request:
            key = "bucket", request["CheckpointConfig"]["S3Uri"].removeprefix("s3://bucket/") + "history"
            self.objects[key] = self.objects.get(key, b"") + f"{x} ".encode()
        return self.special.get(request["TrainingJobName"]) or reporting(float(x), seconds=self.seconds)

    def search(self, study=RANDOM, **inputs):
        result = execute(OPERATION, INPUTS | {"study": json.dumps(study)} | inputs, self.connect())
        self.artifacts = result.artifacts
        return result.parameters | {"trials": json.loads(result.artifacts["trials"].text())}

    def fail_call(self, number, fault):
        calls = itertools.count(1)
        self.fault = lambda operation: fault if next(calls) == number else None

    def most_at_once(self):
        jobs = self.jobs.values()
        return max(sum(other.created <= job.created < other.end for other in jobs) for job in jobs)


def states(outputs):
    return [trial["state"] for trial in outputs["trials"]]
