"""Runs or schedules a pipeline on a KFP cluster, against the local service or the user's account."""

import logging
import os
import secrets
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from kfp_sagemaker.authoring.cluster import schedules
from kfp_sagemaker.authoring.cluster.argo_nodes import ENDED
from kfp_sagemaker.authoring.cluster.backend import UI_SETTING, Backend, KfpError
from kfp_sagemaker.authoring.cluster.cron import Cron, parse_cron
from kfp_sagemaker.authoring.cluster.following import Follower, say
from kfp_sagemaker.authoring.cluster.login import checked_url
from kfp_sagemaker.authoring.cluster.options import ClusterOptions
from kfp_sagemaker.authoring.cluster.package import Package, load_package
from kfp_sagemaker.authoring.cluster.placement import STANDALONE_NAMESPACE, experiment_id, users_namespace
from kfp_sagemaker.authoring.cluster.preparation import prepare_for_cluster
from kfp_sagemaker.authoring.compiled import loading
from kfp_sagemaker.authoring.compiled.tasks import Task, task_tree
from kfp_sagemaker.authoring.lint import lint, refuse_or_warn
from kfp_sagemaker.authoring.lint.findings import Subject, Version
from kfp_sagemaker.authoring.run.interruption import fatal_signals_put_off
from kfp_sagemaker.authoring.run.local_defaults import create_default_buckets
from kfp_sagemaker.authoring.run.result import ClusterRecord, Run
from kfp_sagemaker.authoring.run.service_for_pods import ServiceForPods, serving_pods
from kfp_sagemaker.core.errors import Cancelled, Error, InputError, ServiceError
from kfp_sagemaker.local.environment import as_own
from kfp_sagemaker.step.inputs import Map

log = logging.getLogger(__name__)


def run_on_cluster(
    pipeline: Any, arguments: Map, options: ClusterOptions, folder: Path, images: Path | None, aws: bool
) -> Run:
    """Everything that can be checked is checked before the first upload."""
    is_scheduled = options.schedule and not options.removes_schedule
    cron = parse_cron(options.schedule, datetime.now(UTC)) if is_scheduled else None
    backend = Backend(checked_url(options.cluster))
    version, namespace = backend.version(), users_namespace(backend, options.namespace)
    if options.removes_schedule:
        name = options.name or load_package(pipeline).spec.pipeline_info.name
        schedules.Schedule(backend, name, namespace).remove()
        return Run.on_cluster(ClusterRecord(name, "", "", "unscheduled"))
    if aws and options.namespace and not namespace:
        raise InputError(
            f"namespace: the KFP at {backend.url} is standalone. It runs everything in its own namespace, "
            "and so with that namespace's AWS identity. Leave --namespace out, or choose another cluster."
        )
    with fatal_signals_put_off(), ExitStack() as stack:
        service = None
        if not aws:
            pods_namespace = namespace or options.namespace or STANDALONE_NAMESPACE
            service = stack.enter_context(serving_pods(options, folder, images, pods_namespace))
        submission = _prepared(pipeline, arguments, options, backend, version, namespace, service)
        if not backend.is_ui and not os.environ.get(UI_SETTING):
            say(
                f"{backend.url} is KFP's API, with no pages. For links that open, set {UI_SETTING} to its UI."
            )
        return _schedule(submission, cron) if cron else _run(submission, options.detach)


@dataclass(frozen=True)
class _Submission:
    """A pipeline that is ready to be sent. `service` is None if its jobs go to AWS."""

    backend: Backend
    package: Package
    root: Task
    arguments: Map
    name: str
    namespace: str
    experiment_id: str
    service: ServiceForPods | None

    def request(self, display_name: str, description: str) -> Map:
        return {
            "experiment_id": self.experiment_id,
            "display_name": display_name,
            "description": description,
            "pipeline_spec": self.package.document(),
            "runtime_config": {"parameters": self.arguments},
        }

    def equip(self, owner_id: str) -> None:
        if self.service:
            self.service.hand_over(owner_id)


def _prepared(
    pipeline: Any,
    arguments: Map,
    options: ClusterOptions,
    backend: Backend,
    version: Version,
    namespace: str,
    service: ServiceForPods | None,
) -> _Submission:
    # Only this part gets the service's variables: the login to the cluster may need the user's own AWS keys.
    with as_own(service.environment if service else dict(os.environ)):
        package = load_package(pipeline)
        name = options.name or package.spec.pipeline_info.name
        arguments = loading.checked_arguments(package.spec, arguments)
        uploads = prepare_for_cluster(package.spec, arguments, version)
        root = task_tree(package.spec, package.platform)
        refuse_or_warn(lint(root, version, arguments))
        if options.schedule:
            schedules.Schedule(backend, name, namespace).check_replaceable(aws=not service)
        if service:
            create_default_buckets(root, Subject(root, version, arguments).parameters)
            package.take_variables_from(service.secret, service.pod_variables)
        uploads.send()
    experiment = experiment_id(backend, options.experiment or package.spec.pipeline_info.name, namespace)
    return _Submission(backend, package, root, arguments, name, namespace, experiment, service)


def _schedule(submission: _Submission, cron: Cron) -> Run:
    backend, name = submission.backend, submission.name
    request = submission.request(name, schedules.description(not submission.service, secrets.token_hex(8)))
    created = schedules.Schedule(backend, name, submission.namespace).replace(request, cron, submission.equip)
    say(f"Schedule: {(link := backend.link(f'recurringrun/details/{created}'))}")
    if submission.service:
        say("Its runs work only while `local serve` is running.")
    return Run.on_cluster(ClusterRecord(name, created, link, "scheduled"))


def _run(submission: _Submission, detach: bool) -> Run:
    run_id = _submit(submission)
    follower = Follower(submission.backend, run_id, submission.root, submission.namespace)
    try:
        say(f"Run: {follower.link}")
        if detach:
            return _result(submission, follower, "submitted")
        follower.follow()
    except (KeyboardInterrupt, Cancelled) as interruption:
        is_hang_up = isinstance(interruption, Cancelled) and interruption.signal_number == signal.SIGHUP
        # A dropped connection is no wish to lose days of training, if the run can do without this command.
        if not is_hang_up or (submission.service and not submission.service.outlives_command):
            _terminate(follower)
        raise
    except Error as error:
        error.run = _result(submission, follower, "unknown")
        raise
    finally:
        if submission.service:
            submission.service.leave(has_ended=follower.state in ENDED)
    if failure := follower.failure():
        if follower.was_terminated:
            follower.warn_of_leftovers()
        failed = ServiceError(f"{failure}\nRun: {follower.link}")
        failed.run = _result(submission, follower, "cancelled" if follower.was_terminated else "failed")
        raise failed
    return _result(submission, follower, "succeeded")


def _submit(submission: _Submission) -> str:
    """Returns the id of a run that has all that it needs. A run that got less is deleted before it starts."""
    backend = submission.backend
    name = f"{submission.name} {datetime.now():%Y-%m-%d %H:%M:%S}"
    request, run = submission.request(name, f"Submitted by kfp-sagemaker ({secrets.token_hex(8)})"), None
    try:
        run = backend.create_once("runs", request)
        submission.equip(run["run_id"])
    except BaseException as error:
        if run or not isinstance(error, Error):
            _withdraw(backend, request, run)
        raise
    return str(run["run_id"])


def _withdraw(backend: Backend, request: Map, run: Map | None) -> None:
    page = backend.link(f"experiments/details/{request['experiment_id']}")
    try:
        if run := run or backend.created_by("runs", request):
            backend.delete(f"runs/{run['run_id']}")
        else:
            log.warning(
                "The request for the run was cut short. If it has still arrived, the run is at %s", page
            )
    except KfpError as error:
        log.warning("%s The run may be left. Terminate it at %s", error, page)


def _terminate(follower: Follower) -> None:
    with suppress(KeyboardInterrupt, Cancelled), _second_interrupt():
        say("Terminating the run, and waiting for its clean-ups. Ctrl-C again stops waiting.")
        try:
            follower.follow(terminating=True)
        except ServiceError as error:
            log.warning("%s", error)
    if follower.state in ENDED:
        follower.warn_of_leftovers()
    elif follower.was_terminated:
        log.warning("The run is terminated, but its clean-ups have not ended: %s", follower.link)
    else:
        log.warning("The run has not been terminated. Do that at %s", follower.link)


@contextmanager
def _second_interrupt() -> Iterator[None]:
    """Lets another Ctrl-C through at once."""
    with ExitStack() as undo:
        if threading.current_thread() is threading.main_thread():
            before = signal.signal(signal.SIGINT, signal.default_int_handler)
            undo.callback(signal.signal, signal.SIGINT, before)
        yield


def _result(submission: _Submission, follower: Follower, state: str) -> Run:
    steps = {name: step.state for name, step in follower.steps.items()}
    return Run.on_cluster(ClusterRecord(submission.name, follower.run_id, follower.link, state, steps))
