"""The account: its clock, its faults, its tags and its objects."""

import copy
import hashlib
import io
import itertools
import sys
import threading
from collections import Counter
from datetime import UTC, datetime
from functools import partial

from botocore.exceptions import EndpointConnectionError, ReadTimeoutError

from kfp_sagemaker.aws.client.session import Aws
from kfp_sagemaker.aws.resources.kinds import INFERENCE_COMPONENT, JOB_KINDS
from kfp_sagemaker.core.clock import Clock
from kfp_sagemaker.core.errors import Cancelled
from support.simulated.components import Components
from support.simulated.hosting import HOSTING_KINDS, Hosting
from support.simulated.jobs import Behaviour, Jobs
from support.simulated.registry import Registry
from support.simulated.replies import arn_of, error, invalid
from support.simulated.runtime import Runtime
from support.simulated.scaling import AutoScaling

_BY_KIND = {
    f"{verb}{kind.api}{'s' * (verb == 'List')}": (f"_{verb.lower()}{suffix}", kind)
    for kinds, verbs, suffix in (
        (JOB_KINDS, ("Create", "Describe", "Stop", "List"), ""),
        (HOSTING_KINDS, ("Create", "Describe", "Delete", "List"), "_hosted"),
    )
    for kind, verb in itertools.product(kinds, verbs)
}


class Killed(BaseException):
    """The step's process is gone, as after SIGKILL: nothing that it still tries reaches the service."""


class FakeClock(Clock):
    def __init__(self):
        self.time = 1_800_000_000.0

    def now(self):
        return self.time

    def sleep(self, seconds):
        self.time += seconds


def at_call(number, fault):
    """A `World.fault` for one call, counted from 1."""
    counter = itertools.count(1)
    return lambda operation: fault if next(counter) == number else None


def on_first(wanted, fault):
    """A `World.fault` for the first call whose name starts with `wanted`."""
    pending = [fault]
    return lambda operation: pending.pop() if operation.startswith(wanted) and pending else None


def in_third_job(world, fault):
    once = on_first("DescribeTrainingJob", fault)
    world.fault = lambda operation: len(world.jobs) >= 3 and once(operation)


class World(Components, Jobs, Hosting, AutoScaling, Registry, Runtime):
    """The account.

    `behave(request)` decides what a job does, and `serve(model)` how the start of a model's server goes.
    `provision(variants)` decides it for instances that have no model, and `load(url)` for an adapter.
    `fault(operation)` may return one of throttle, server_error, outage, denied, lost_reply, kill_before,
    kill_after, cancel_before and cancel_after.
    """

    def __init__(self, behave=lambda request: Behaviour(), calls_per_second=None, quota=None):
        self.clock, self.behave, self.quota = FakeClock(), behave, quota
        self.calls_per_second = calls_per_second
        self.fault = lambda operation: None
        self.jobs, self.objects, self.calls = {}, {}, Counter()
        self.serve = lambda model: Behaviour()
        self.provision, self.load = lambda variants: Behaviour(5), lambda url: Behaviour(5)
        self.answer, self.invocations = lambda model, request: request["Body"], []
        self.image_builds = Counter()
        self.tags, self.endpoint_logs, self.container_logs = {}, {}, {}
        self.targets, self.alarms, self.groups = {}, {}, {}
        self._hosted, self._schedule = {kind: {} for kind in (*HOSTING_KINDS, INFERENCE_COMPONENT)}, []
        self.encrypts_with_kms, self.config_lag, self.endpoint_quota = False, 0, None
        self.page_size, self.empty_pages = 1000, 0
        self._allowance, self._refilled = calls_per_second or 0, self.clock.now()
        self._lock = threading.RLock()

    def connect(self):
        """One process's connection."""
        return _Connection(self)

    def handle(self, connection, service, method, **request):
        operation = method.title().replace("_", "")
        connection.before_call()
        with self._lock:
            if connection.dead:
                raise error("ProcessIsGone")
            self.calls[operation] += 1
            fault = self.fault(operation) or ""
            if fault.endswith("_before"):
                self._end_process(connection, fault)
            if fault == "outage":
                raise EndpointConnectionError(endpoint_url="simulated")
            if fault == "throttle" or (service == "sagemaker" and not self._within_rate()):
                raise error("ThrottlingException", "Rate exceeded")
            if fault in ("server_error", "denied"):
                raise (
                    error("InternalFailure", status=500)
                    if fault == "server_error"
                    else error("AccessDeniedException")
                )
            try:
                return self._apply(operation, method, copy.deepcopy(request))
            finally:
                if fault.endswith("_after"):
                    self._end_process(connection, fault)
                if fault == "lost_reply":
                    raise ReadTimeoutError(endpoint_url="simulated")

    def _end_process(self, connection, fault):
        connection.dead = fault.startswith("kill")
        raise Killed if connection.dead else Cancelled(15)

    def _within_rate(self):
        if not self.calls_per_second:
            return True
        earned = (self.clock.now() - self._refilled) * self.calls_per_second
        self._allowance, self._refilled = (
            min(self._allowance + earned, self.calls_per_second),
            self.clock.now(),
        )
        allowed = self._allowance >= 1
        self._allowance -= allowed
        return allowed

    def _apply(self, operation, method, request):
        if operation in _BY_KIND:
            handler, kind = _BY_KIND[operation]
            return getattr(self, handler)(kind, request)
        return getattr(self, f"_{method}")(**request)

    def _register(self, kind, request):
        """Keeps a new resource's tags, and returns the reply to its Create call."""
        arn = arn_of(kind, request[kind.name_field])
        self.tags[arn] = {}
        self._add_tags(arn, request.get("Tags", []))
        return {kind.arn_field: arn}

    def _tags_of(self, arn):
        if arn not in self.tags:
            raise invalid(f"Could not find the resource {arn}.")
        return self.tags[arn]

    def _list_tags(self, ResourceArn):
        return {"Tags": [{"Key": key, "Value": value} for key, value in self._tags_of(ResourceArn).items()]}

    def _add_tags(self, ResourceArn, Tags):
        self._tags_of(ResourceArn).update({tag["Key"]: tag["Value"] for tag in Tags})
        self._note_tagging(ResourceArn)
        return {"Tags": Tags}

    def _delete_tags(self, ResourceArn, TagKeys):
        for key in TagKeys:
            self._tags_of(ResourceArn).pop(key, None)
        return {}

    def _batch_get_image(self, repositoryName, imageIds, registryId=""):
        digest = hashlib.sha256(f"{repositoryName} {self.image_builds[repositoryName]}".encode()).hexdigest()
        return {"images": [{"imageId": each | {"imageDigest": f"sha256:{digest}"}} for each in imageIds]}

    def _head_object(self, Bucket, Key):
        if (Bucket, Key) not in self.objects:
            raise error("404", status=404)
        return self._summary(Bucket, Key)

    def _put_object(self, Bucket, Key, Body, IfNoneMatch=None, **_):
        if IfNoneMatch and (Bucket, Key) in self.objects:
            raise error("PreconditionFailed", status=412)
        self.objects[Bucket, Key] = Body
        return {}

    def _get_object(self, Bucket, Key, Range=""):
        if (content := self.objects.get((Bucket, Key), self._saved_model(Key))) is None:
            raise error("NoSuchKey", status=404)
        first, last = map(int, Range.removeprefix("bytes=").split("-")) if Range else (0, sys.maxsize - 1)
        body = content[first : last + 1]
        return {"Body": io.BytesIO(body), "ContentLength": len(body)}

    def _copy_object(self, Bucket, Key, CopySource, **_):
        return self._put_object(Bucket, Key, self.objects[CopySource["Bucket"], CopySource["Key"]])

    def _list_objects_v2(self, Bucket, Prefix="", **_):
        keys = sorted(key for bucket, key in self.objects if bucket == Bucket and key.startswith(Prefix))
        return {"Contents": [self._summary(Bucket, key) for key in keys]}

    def _summary(self, bucket, key):
        """Under KMS, equal objects have different ETags."""
        body = self.objects[bucket, key]
        etag = hashlib.sha256(body + key.encode() * self.encrypts_with_kms).hexdigest()
        return {
            "Key": key,
            "Size": len(body),
            "ETag": etag,
            "LastModified": datetime.fromtimestamp(self.clock.now(), UTC),
        }


class _Connection(Aws):
    def __init__(self, world):
        super().__init__("us-east-1", clock=world.clock)
        self.world, self.dead, self.before_call = world, False, lambda: None

    def client(self, service):
        return _Client(partial(self.world.handle, self, service))


class _Client:
    def __init__(self, handle):
        self._handle = handle

    def __getattr__(self, method):
        return partial(self._handle, method)
