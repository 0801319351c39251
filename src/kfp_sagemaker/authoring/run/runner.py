"""Runs a pipeline on this machine or on a cluster, against the local service or the user's account."""

import contextlib
import copy
import os
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

from kfp_sagemaker.authoring.cluster.options import ClusterOptions
from kfp_sagemaker.authoring.run.result import Run
from kfp_sagemaker.core.errors import InputError
from kfp_sagemaker.core.files import user_path, why_unwritable
from kfp_sagemaker.local import attach
from kfp_sagemaker.local.environment import as_own
from kfp_sagemaker.local.folder import DEFAULT_FOLDER, ServiceFolder
from kfp_sagemaker.local.starting import kept_alive


def run_pipeline(
    pipeline: Any,
    arguments: dict[str, Any] | None = None,
    *,
    dir: str | os.PathLike[str] = DEFAULT_FOLDER,
    images: str | os.PathLike[str] | None = None,
    aws: bool = False,
    resume: bool = False,
    cache: bool = False,
    cluster: str = "",
    schedule: str = "",
    detach: bool = False,
    name: str = "",
    experiment: str = "",
    namespace: str = "",
    host: str = "",
    allowed_hosts: str = "",
) -> Run:
    """Runs a pipeline on this machine by the rules of KFP's backend, or on a cluster, and waits for its end.

    Args:
        pipeline: A `@dsl.pipeline`, or the path of a .py file or of a compiled .yaml.
        arguments: The pipeline's parameters.
        dir: The folder of the local service's state and of the steps' outputs.
        images: A YAML file that maps image patterns to the commands that stand in for them.
        aws: Use the AWS account of this environment, which costs money, and not the local service.
        resume: Go on with this pipeline's last run, which has failed. A finished step is kept if what it read
            and made is unchanged.
        cache: Skip a step that has KFP's caching on, if an earlier run had it with the same inputs and data.
        cluster: The address of KFP's UI or API. The steps then run there, as pods. The rest need it.
        schedule: A cron expression such as "0 2 * * *". It creates or replaces this pipeline's recurring run,
            and starts no run now. "off" removes it.
        detach: Return once the run is submitted.
        name: The name of the run or the schedule. The default is the pipeline's.
        experiment: The experiment, which is created if need be. The default is the pipeline's name.
        namespace: Yours, in a KFP with several users. In a standalone KFP its own, if that is not kubeflow.
        host: The IP address at which pods reach this machine, for the local service to listen on.
        allowed_hosts: The name by which pods call this machine, such as host.docker.internal.

    Raises:
        InputError: The pipeline or its arguments are wrong, and nothing has run.
        ServiceError: A step failed. Either error has the run so far as `run`, once that has begun.
    """
    if not isinstance(pipeline, str | os.PathLike) and not hasattr(pipeline, "pipeline_spec"):
        raise InputError("pipeline: give a function decorated with @dsl.pipeline, or the path of its file.")
    if aws and images:
        raise InputError("images: AWS runs the real images. Leave it out, or run on the local service.")
    options = ClusterOptions(cluster, schedule, detach, name, experiment, namespace, host, allowed_hosts)
    options.check(aws=aws, resume=resume, cache=cache)
    if not cluster:
        return _run_here(pipeline, arguments, dir, images, aws, resume, cache)
    from kfp_sagemaker.authoring.run.on_cluster import run_on_cluster

    image_map = user_path(images) if images else None
    return run_on_cluster(pipeline, arguments or {}, options, user_path(dir), image_map, aws)


def _run_here(
    pipeline: Any,
    arguments: dict[str, Any] | None,
    dir: str | os.PathLike[str],
    images: str | os.PathLike[str] | None,
    aws: bool,
    resume: bool,
    cache: bool,
) -> Run:
    # kfp takes a second to import, which the other users of this package need not pay.
    from kfp_sagemaker.authoring.api.embedded import as_on_disk
    from kfp_sagemaker.authoring.code_uploads import Uploads, plan_code_uploads
    from kfp_sagemaker.authoring.compiled import loading
    from kfp_sagemaker.authoring.compiled.tasks import task_tree
    from kfp_sagemaker.authoring.lint import Severity, lint, refuse_or_warn
    from kfp_sagemaker.authoring.lint.findings import NEWEST, Subject
    from kfp_sagemaker.authoring.run.execution import execute_graph
    from kfp_sagemaker.authoring.run.history import RunRecord, run_to_resume
    from kfp_sagemaker.authoring.run.local_defaults import create_default_buckets
    from kfp_sagemaker.authoring.run.mapped_programs import MappedPrograms
    from kfp_sagemaker.authoring.run.pods import check_before_the_run
    from kfp_sagemaker.authoring.secret_variables import prepare_rehearsal

    is_file = isinstance(pipeline, str | os.PathLike)
    reference = loading.split_reference(os.fspath(pipeline)) if is_file else None
    is_compiled = reference and not loading.is_source(reference[0])
    runs = user_path(dir).resolve() / "runs"
    if resume and not user_path(dir).exists():
        raise InputError(f"resume: there is no folder {dir}, and so no run. Check dir, or leave resume out.")
    if reason := why_unwritable(runs / "probe"):
        raise InputError(f"dir: {dir} cannot be written: {reason}. Choose another folder.")
    # A pipeline's file may upload its code, and an importer's files are fetched: both need the steps' S3.
    with _environment(user_path(dir), images, aws) as environment, as_own(environment):
        if reference and is_compiled:
            spec, platform = loading.load_with_platform(*reference)
        else:
            # A file may import its pipeline from a module that was loaded before an edit.
            defined = loading.load_pipeline(*reference) if reference else pipeline
            defined = as_on_disk(defined)
            spec, platform = copy.deepcopy(defined.pipeline_spec), loading.platform_of(defined)
        name, now = spec.pipeline_info.name, datetime.now().astimezone()
        new = RunRecord(runs / f"{name}-{now:%Y-%m-%d-%H-%M-%S-%f}", name, {}, aws, now.timestamp())
        file = reference[0] if reference else _defining_file(pipeline)
        record = run_to_resume(runs, name, aws, file) if resume else new
        record.file = record.path_to(file)
        earlier = {
            key: value
            for key, value in record.arguments.items()
            if key in spec.root.input_definitions.parameters
        }
        arguments = loading.checked_arguments(spec, earlier | (arguments or {}))
        # A compiled file runs as a cluster would run it.
        uploads = Uploads() if is_compiled else plan_code_uploads(spec, arguments)
        prepare_rehearsal(spec, platform, bool(is_compiled))
        root = task_tree(spec, platform)
        refuse_or_warn(lint(root, arguments=arguments), Severity.ERROR)
        record.arguments, record.parameters = arguments, Subject(root, NEWEST, arguments).parameters
        check_before_the_run(root, record.parameters, environment)
        if not aws:
            create_default_buckets(root, record.parameters)
        uploads.send()
        service = ServiceFolder(user_path(dir))
        service.keep_out_of_git(record.folder)
        programs = MappedPrograms(service, user_path(images) if images else None)
        return execute_graph(root, record, environment, cache, None if aws else programs)


def _defining_file(pipeline: Any) -> Path | None:
    """The file of a pipeline's function. A notebook's cell has a name, but no file."""
    code = getattr(getattr(pipeline, "pipeline_func", None), "__code__", None)
    return Path(code.co_filename) if code and Path(code.co_filename).is_file() else None


@contextlib.contextmanager
def _environment(folder: Path, images: str | os.PathLike[str] | None, aws: bool) -> Iterator[dict[str, str]]:
    from kfp_sagemaker.authoring.run.local_defaults import default_variables

    if aws:
        yield dict(os.environ)
        return
    with (
        attach(folder, user_path(images) if images else None) as environment,
        kept_alive(ServiceFolder(folder)),
    ):
        yield environment | default_variables()
