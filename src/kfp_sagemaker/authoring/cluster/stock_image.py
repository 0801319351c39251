"""Gives an image to the steps that name only the stand-in: the built one, or else the stock Python image."""

import functools
import hashlib
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from kfp_sagemaker.authoring.cluster.package_archive import package_archive
from kfp_sagemaker.authoring.code_uploads import Upload, Uploads
from kfp_sagemaker.authoring.compiled.spec_parts import container_of
from kfp_sagemaker.authoring.compiled.step_inputs import resolve_task
from kfp_sagemaker.authoring.compiled.stock_steps import Package, bootstrap_command
from kfp_sagemaker.authoring.compiled.tasks import Task, task_tree
from kfp_sagemaker.authoring.generate.manifests import COMMAND, IMAGE_SETTING, configured_image, is_stand_in
from kfp_sagemaker.authoring.lint.findings import NEWEST, Subject
from kfp_sagemaker.authoring.upload_places import Place, known_folder, place_of
from kfp_sagemaker.aws.client.addresses import LOOPBACK_HOSTS
from kfp_sagemaker.core.errors import InputError, quoted
from kfp_sagemaker.core.input_traits import Role
from kfp_sagemaker.step import defaults_file
from kfp_sagemaker.step.defaults_format import folder_of
from kfp_sagemaker.step.definition import Operation
from kfp_sagemaker.step.inputs import Connection, OwnFolderInputs
from kfp_sagemaker.step.reading import Reader
from kfp_sagemaker.step.resolve import Resolved
from kfp_sagemaker.step.staging_folder import apart_from_output

STOCK_IMAGE = "python:3.11-slim"
STOCK_IMAGE_SETTING = "KFP_SAGEMAKER_PYTHON_IMAGE"
_REMEDY = (
    "The steps fetch it from there, since no image is named. Check your own AWS access, or give a step a "
    f"staging_path that you can write to, or set {IMAGE_SETTING} to a built image."
)


def give_images(spec: Any, arguments: Mapping[str, Any], uploads: Uploads) -> None:
    """Changes the containers in `spec`, and adds to `uploads` the package that they fetch."""
    subject = Subject(task_tree(spec), NEWEST, arguments)
    tasks = [
        task for task in subject.steps if task.operation and is_stand_in(task.container.get("image", ""))
    ]
    if not is_stand_in(built := configured_image()):
        for task in tasks:
            container_of(spec, task)["image"] = built
        return
    places = {task: _own_place(task, subject.parameters) for task in tasks}
    offered = [place for place in places.values() if place]
    plan_upload = functools.cache(functools.partial(_plan_upload, uploads))
    for task in tasks:
        package = plan_upload(_shared_place(places[task], offered))
        container = container_of(spec, task)
        container["image"] = _stock_image()
        rest = task.container["command"][len(COMMAND) :]
        container["command"] = [*bootstrap_command(package, _definition(task).libraries), *rest]


def _stock_image() -> str:
    image = os.environ.get(STOCK_IMAGE_SETTING, "").strip() or STOCK_IMAGE
    if "://" in image or len(image.split()) > 1:
        raise InputError(
            f"{STOCK_IMAGE_SETTING} is {quoted(image)}. Name an image, as in registry.example/{STOCK_IMAGE}."
        )
    return image


def _definition(task: Task) -> Operation[Any, Any]:
    if not task.definition:
        raise InputError(
            f"{task.title}: this release has no operation {quoted(task.operation)}. Load its own manifests."
        )
    return task.definition


def _own_place(task: Task, parameters: Mapping[str, Any]) -> Place | None:
    """Where the step would put the package, or None for a step that has no connection, such as `gate`."""
    if not issubclass(_definition(task).inputs, Connection):
        return None
    try:
        step = resolve_task(task, parameters)
        return place_of(step, _folder_for_package(step))
    except InputError as error:
        raise InputError(*(f"{task.title}: {fault}" for fault in error.faults)) from None


def _folder_for_package(step: Resolved) -> str:
    """Not beside a model, which may be someone else's, nor among the files that a job hands on."""
    inputs, folder = step.inputs, known_folder(step, without=Role.MODEL)
    is_output = any(map(step.values.get, inputs.names_with(Role.OUTPUT_FOLDER)))
    if isinstance(inputs, OwnFolderInputs) and is_output and not inputs.text_with(Role.STAGING_FOLDER):
        return parent if (parent := apart_from_output(inputs, folder)) != folder else ""
    return folder


def _shared_place(own: Place | None, offered: list[Place]) -> Place:
    """Steps of one identity and region share one upload. A step with no connection takes any."""
    region = own.region if own else ""
    fitting = [place for place in offered if not own or place.assume_role == own.assume_role] or [Place()]
    best = min(
        fitting,
        key=lambda place: (
            not place.folder,
            bool(place.assume_role),
            place.region != region,
            not place.is_certain,
            not place.kms_key,  # A bucket may insist on the key.
        ),
    )
    return best if best.folder else replace(best, folder=_team_folder())


def _team_folder() -> str:
    """The bucket of the author's defaults. A step that uploads nothing itself does not carry it."""
    layers = defaults_file.load_defaults("", Reader({}, None).read_s3) or {}, defaults_file.base_defaults()
    return next(filter(None, map(folder_of, layers)), "")


def _plan_upload(uploads: Uploads, place: Place) -> Package:
    upload = Upload(place, package_archive(), "kfp-sagemaker", _REMEDY, replaces=True)
    sha256 = hashlib.sha256(upload.archive).hexdigest()
    uri = f"{uploads.folder_for(upload).rstrip('/')}/kfp-sagemaker/{sha256[:16]}.zip"
    key = uploads.planned.setdefault(uri, upload).place.kms_key
    # Any other address is that of SageMaker alone.
    endpoint_url = place.endpoint_url if urlsplit(place.endpoint_url).hostname in LOOPBACK_HOSTS else ""
    return Package(uri, sha256, place.region, endpoint_url, place.assume_role, key)
