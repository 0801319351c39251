"""The container that serves a model: an image, the model's files, and the user's script."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from kfp_sagemaker.aws.client.s3 import join_uri
from kfp_sagemaker.aws.client.session import Aws
from kfp_sagemaker.aws.language_images import LanguageServer, engine_of
from kfp_sagemaker.aws.resources.model_files import ARCHIVE_ENDINGS, NO_FILES
from kfp_sagemaker.aws.validation.model_archives import check_archive
from kfp_sagemaker.core.errors import quoted
from kfp_sagemaker.core.input_traits import Group, Role
from kfp_sagemaker.core.inputs import option
from kfp_sagemaker.operations.serving import code_delivery
from kfp_sagemaker.operations.serving.code_delivery import CODE_BESIDE_MODEL, CODE_IN_MODEL, Delivery
from kfp_sagemaker.operations.serving.code_folder import program_for
from kfp_sagemaker.operations.serving.engine_settings import EngineInputs, chosen_variables, usual_variables
from kfp_sagemaker.operations.serving.repacking import Repacking
from kfp_sagemaker.step.creation import framework_image, refuse_unused
from kfp_sagemaker.step.draft import RequestDraft, nulled_paths
from kfp_sagemaker.step.inputs import Map, TextMap
from kfp_sagemaker.step.plan import Planner
from kfp_sagemaker.step.script import Script

VERSION_IS_LIVE = "VERSION is a hash of the ETags of the model and its code"


class ContainerInputs(EngineInputs):
    """The inputs of `model` and `register_model`."""

    image: str = option("", "The serving image. Or give `framework`.", group=Group.PROGRAM, one_of="image")
    model_artifact_url: str = option(
        "", "The S3 URI of model.tar.gz, or of a folder of uncompressed files.", role=Role.MODEL
    )
    model_compression: Literal["", "Gzip", "None"] = option(
        "",
        "None means uncompressed files. Blank tells a folder from an archive by its URI, or by a look at S3.",
        group=Group.PROGRAM,
    )
    environment: TextMap = option(
        {},
        "Environment variables. Anyone who may describe the model sees them.",
        role=Role.FOR_PROGRAM,
        group=Group.PROGRAM,
    )
    framework: str = option(
        "",
        "One of AWS's framework images for serving, such as `pytorch`, `vllm` or `lmi`.",
        group=Group.PROGRAM,
        one_of="image",
    )
    framework_version: str = option("", "The version of `framework`.", group=Group.PROGRAM, detail_of="image")
    py_version: str = option(
        "",
        "The framework image's Python, such as `py311`, where it has several.",
        group=Group.PROGRAM,
        detail_of="image",
    )
    entry_point: str = option(
        "",
        "The serving script, as a path within `source_dir`. The model itself is never changed.",
        role=Role.SCRIPT | Role.STAGED,
        group=Group.PROGRAM,
    )
    source_dir: str = option(
        "",
        "The S3 URI of a .tar.gz of the code or, outside a pod, a folder.",
        role=Role.CODE,
        group=Group.PROGRAM,
        per_step=True,
    )
    output_encryption_key: str = option(
        "",
        "The KMS key for what the step writes to S3. Blank takes the model's own.",
        role=Role.OUTPUT_KEY,
        group=Group.NETWORK,
    )


@dataclass(frozen=True)
class PlannedContainer:
    """What a container is made of.

    Attributes:
        model: The user's archive, a folder that ends in a slash, or "".
        repacking: How its script gets there, if it has one.
    """

    image: str = ""
    model: str = ""
    repacking: Repacking | None = None
    is_multi_model: bool = False


def plan_container(
    inputs: ContainerInputs, script: Script | None, planner: Planner, *ways: str, is_multi_model: bool = False
) -> PlannedContainer:
    """Settles the image, the model's form and the script's way. `ways` could have stood for an image."""
    image = inputs.image
    if image:
        refuse_unused(inputs, planner, "image", "framework")
    elif inputs.framework:
        variant = inputs.framework_version, inputs.py_version, inputs.instance_type
        image = framework_image(planner, inputs.framework, variant, "inference", "framework", *ways)
    model = _artifact_uri(inputs, image, is_multi_model, planner)
    if not script:
        return PlannedContainer(image, model, None, is_multi_model)

    if not script.entry_point.endswith(".py"):
        planner.refuse("a serving image imports it, so name a .py file.", "entry_point")
    folder = planner.staging_folder(inputs)
    if model and not model.startswith("s3://"):
        message = f"{quoted(model)} is not an S3 URI. It looks like s3://BUCKET/PATH/model.tar.gz."
        planner.refuse(message, "model_artifact_url")
    elif model.endswith("/") and join_uri(folder, "").startswith(model):
        message = "it lies within the model's folder, so the code would become part of that. Name another."
        planner.refuse(message, "staging_path", "model_artifact_url")
    delivery = code_delivery.delivery_for(image, model, script, is_multi_model)
    if image:
        code_delivery.check_delivery(image, delivery, script, inputs.environment, planner)
    is_forwarded = code_delivery.needs_forwarder(image, delivery, script)
    repacking = Repacking(model, script, folder, inputs.output_encryption_key, delivery, is_forwarded)
    return PlannedContainer(image, model, repacking, is_multi_model)


def _artifact_uri(inputs: ContainerInputs, image: str, is_multi_model: bool, planner: Planner) -> str:
    """The model's URI, which ends in a slash if it is a folder."""
    url, compression = inputs.model_artifact_url, inputs.model_compression
    if url in ("", NO_FILES):  # The second is what `get_model` gives for a model that is only an image.
        return ""
    if compression == "None":
        return join_uri(url, "")
    if not url.startswith("s3://") or url.endswith(("/", *ARCHIVE_ENDINGS)):
        return url
    if is_multi_model or url.count("/") == 2:
        return join_uri(url, "")
    if compression == "Gzip":
        return url
    if (is_object := planner.is_object(url)) is None:
        # A training job reports its uncompressed model under this name, without a slash.
        is_object = not (engine_of(image) or url.endswith("/output/model"))
    return url if is_object else join_uri(url, "")


def put_container(inputs: ContainerInputs, planned: PlannedContainer, draft: RequestDraft, path: str) -> None:
    """Drafts a container at `path`, as a generated name hashes it. `fit_to_image` must follow."""
    repacking, variables = planned.repacking, inputs.environment
    container = {"Image": planned.image, "Environment": variables}
    variables = chosen_variables(inputs, container, draft.planner) | variables
    if repacking:
        ours = _script_variables(planned.image, repacking)
        for name in (name for name in ours if variables.get(name, ours[name]) != ours[name]):
            message = f"entry_point sets {name} to {quoted(ours[name])}. Leave it out here."
            draft.planner.refuse(message, "environment", "entry_point", "model_artifact_url")
        variables = variables | _hashed_variables(repacking)
    draft.put(f"{path}.Environment", variables, "environment")
    draft.put(f"{path}.Image", planned.image, "image")
    url = repacking.uri() if repacking and repacking.delivery is not Delivery.DOWNLOAD else planned.model
    if planned.is_multi_model:
        draft.put(f"{path}.Mode", "MultiModel", "multi_model")
    if planned.is_multi_model or inputs.model_compression == "Gzip" or not url.endswith("/"):
        draft.put(f"{path}.ModelDataUrl", url, "model_artifact_url")
    else:
        draft.put(f"{path}.ModelDataSource.S3DataSource", _folder_source(url), "model_artifact_url")


def fit_to_image(planned: PlannedContainer, container: Any, overrides: Map) -> list[str]:
    """Adds what its image needs to a drafted container. It comes after the name, which must not change.

    Returns the names of the variables that it has given to a language model's server.
    """
    if not isinstance(container, dict) or not isinstance(container.get("Environment", {}), dict):
        return []
    if repacking := planned.repacking:
        _point_to_code(planned.image, repacking, container)
    if planned.is_multi_model or not (server := LanguageServer.of(container)):
        return []
    has_weights = bool(planned.model or (not repacking and _has_files(container)))
    removed = {path.rpartition(".")[2] for path in nulled_paths(overrides)}
    usual = usual_variables(server, has_weights=has_weights)
    if added := {name: value for name, value in usual.items() if name not in removed}:
        container["Environment"] = {**server.variables, **added}
    return list(added)


def _point_to_code(image: str, repacking: Repacking, container: Map) -> None:
    variables, hashed = container.get("Environment", {}), _hashed_variables(repacking)
    ours = _script_variables(image, repacking)
    if ours != hashed:
        others = {name: value for name, value in variables.items() if hashed.get(name) != value}
        container["Environment"] = variables = ours | others
    if code_delivery.imports_from_path(image, repacking.delivery):
        paths = [CODE_BESIDE_MODEL, variables.get("PYTHONPATH")]
        variables["PYTHONPATH"] = ":".join(map(str, filter(None, paths)))
    if repacking.delivery is Delivery.BESIDE_FOLDER:
        container.update(repacking.located(container, repacking.model))
        code = {"ChannelName": code_delivery.CODE_CHANNEL, "S3DataSource": _folder_source(repacking.uri())}
        if isinstance(sources := container.setdefault("AdditionalModelDataSources", []), list):
            sources.append(code)


def _script_variables(image: str, repacking: Repacking) -> dict[str, str]:
    return code_delivery.script_variables(image, repacking.delivery, repacking.program, repacking.uri())


def _hashed_variables(repacking: Repacking) -> dict[str, str]:
    """What stands for the script while the name is made, however its image takes it."""
    location = repacking.uri() if repacking.delivery is Delivery.DOWNLOAD else CODE_IN_MODEL
    return code_delivery.toolkit_variables(program_for(repacking.script.entry_point), location)


def _folder_source(uri: str) -> Map:
    return {"S3Uri": uri.rstrip("/") + "/", "S3DataType": "S3Prefix", "CompressionType": "None"}


def _has_files(container: Map) -> bool:
    """Whether overrides have given it some. They are not yet known to be well formed."""
    return bool(container.get("ModelDataUrl") or container.get("ModelDataSource"))


def check_archives(aws: Aws, containers: list[Mapping[str, Any]], label: str) -> None:
    """Looks at each model's archive. SageMaker takes any object, and only an endpoint fails to unpack it."""
    for container in containers:
        url = container.get("ModelDataUrl", "")
        if url.startswith("s3://") and container.get("Mode") != "MultiModel":
            check_archive(aws, url, label)
