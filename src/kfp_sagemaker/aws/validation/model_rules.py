"""The rules of a model: by itself, on a serverless endpoint and in a transform job."""

import re
from collections.abc import Iterator

from kfp_sagemaker.aws.validation import account_rules
from kfp_sagemaker.aws.validation.built_in_rules import built_in_of
from kfp_sagemaker.aws.validation.constraints import Request, Violation
from kfp_sagemaker.aws.validation.parts import RequestPart, repeated

_MAX_ENVIRONMENT_BYTES = 32 * 1024
_OTHER_SUFFIX = re.compile(r"\.(?!t?gz$)[a-z]\w*$")
_PACK_IT = "Pack its files into a model.tar.gz"


def serverless_violations(config: Request, model: Request) -> list[Violation]:
    """Checks a valid endpoint config against the description of a model that it may name."""
    described = RequestPart(model)
    containers = _containers(described)
    features = {
        "is isolated. Create it with network_isolation=false": described["EnableNetworkIsolation"],
        "is in a VPC. Create it without one": described["VpcConfig"],
        "has several containers. Keep one": len(containers) > 1,
        "holds several models. Keep one": any(each["Mode"].value == "MultiModel" for each in containers),
        f"has a ModelDataSource. {_PACK_IT}": any(each["ModelDataSource"] for each in containers),
    }
    return [
        variant["ModelName"].refusal(
            f"AWS refuses a serverless endpoint whose model {what}, or use instances.",
            rule="serverless-model",
        )
        for variant in RequestPart(config)["ProductionVariants"]
        if variant["ServerlessConfig"] and variant["ModelName"].value == model["ModelName"]
        for what, has_it in features.items()
        if has_it
    ]


def transform_violations(request: Request, model: Request) -> Iterator[Violation]:
    """Checks a valid transform job against the description of its model."""
    job = RequestPart(request)
    for container in _containers(RequestPart(model)):
        if container["ModelDataSource"]:
            message = f"AWS refuses to transform with a model's ModelDataSource. {_PACK_IT}."
            yield job["ModelName"].refusal(message, rule="transform-model")
        if job["MaxPayloadInMB"].value == 0 and _built_in_server(container):
            message = "a built-in algorithm takes no streamed payload. Set it to 1 or more."
            yield job["MaxPayloadInMB"].refusal(message, rule="built-in-payload")


def _containers(model: RequestPart) -> list[RequestPart]:
    return [each for each in (model["PrimaryContainer"], *model["Containers"]) if each.is_given]


def _built_in_server(container: RequestPart) -> str:
    """The name of the built-in algorithm that serves, or "" if the user's script or image does."""
    return "" if container["Environment"]["SAGEMAKER_PROGRAM"] else built_in_of(container["Image"])


def _layout(model: RequestPart) -> Iterator[Violation]:
    primary, listed = model["PrimaryContainer"], model["Containers"]
    if primary.is_given and listed:
        message = "give either one container or a list of them, not both."
        yield listed.refusal(message, primary, rule="model-containers")
    elif not _containers(model):
        message = "a model needs a PrimaryContainer or Containers. Give one."
        yield primary.refusal(message, listed, rule="model-containers")
    hostnames = [container["ContainerHostname"] for container in listed]
    for hostname in hostnames:
        if not hostname and any(hostnames):
            message = "AWS needs a host name on every container or on none. Give this one a name."
            yield hostname.refusal(message, rule="container-hostnames")
    for hostname in repeated(hostnames):
        yield hostname.refusal("another container has this name. Rename one.", rule="duplicate-name")


def _environment(model: RequestPart) -> Iterator[Violation]:
    environments = [container["Environment"] for container in _containers(model)]
    texts = (name + value for each in environments for name, value in each.otherwise({}).items())
    size = sum(len(text.encode(errors="replace")) for text in texts)
    if size > _MAX_ENVIRONMENT_BYTES:
        message = (
            f"AWS allows a model's variables 32 KB in all, not {size} bytes. Move some into the archive."
        )
        yield environments[0].refusal(message, *environments, rule="model-environment")


def _images(model: RequestPart) -> Iterator[Violation]:
    for container in _containers(model):
        image, package = container["Image"], container["ModelPackageName"]
        if not image.is_given and not package.is_given:
            message = "a container needs an Image or a ModelPackageName. Give one."
            yield image.refusal(message, package, rule="model-containers")
        yield from account_rules.registry(
            image, container["ImageConfig"]["RepositoryAccessMode"], model["VpcConfig"]
        )
        yield from account_rules.isolation(image, model["EnableNetworkIsolation"])


def _data(model: RequestPart) -> Iterator[Violation]:
    for container in _containers(model):
        url, mode, image = container["ModelDataUrl"], container["Mode"], container["Image"]
        source, is_multi_model = container["ModelDataSource"]["S3DataSource"], mode.value == "MultiModel"
        if source and (url or is_multi_model):
            message = "AWS refuses it beside a ModelDataUrl or several models. Keep one."
            yield source.refusal(message, url, mode, rule="model-data")
        elif is_multi_model:
            if not url or url.value.endswith((".tar.gz", ".tgz")):
                message = "a container of several models needs the folder of their archives. Give its S3 URI."
                yield url.refusal(message, mode, rule="model-data")
        elif url:
            if url.value.endswith("/"):
                yield url.refusal(f"AWS needs one archive here. {_PACK_IT}.", mode, rule="model-data")
            elif _OTHER_SUFFIX.search(url.value):
                message = f"AWS needs a .tar.gz here, and by its name this is none. {_PACK_IT}."
                yield url.warning(message, mode, rule="archive-name")
        elif not source and (built_in := _built_in_server(container)):
            message = f"AWS needs a trained model for its {built_in} image. Give its S3 URI."
            yield url.refusal(message, image, source, container["Environment"], rule="built-in-model-data")


def _sources(model: RequestPart) -> Iterator[Violation]:
    for container in _containers(model):
        additional = container["AdditionalModelDataSources"]
        for name in repeated(each["ChannelName"] for each in additional):
            yield name.refusal("another data source has this name. Rename one.", rule="duplicate-name")
        for source in (each["S3DataSource"] for each in (container["ModelDataSource"], *additional)):
            if source["S3DataType"].value != "S3Prefix":
                continue
            if not source["S3Uri"].value.endswith("/"):
                message = "the S3Uri of an S3Prefix model must end with a slash. Add one."
                yield source["S3Uri"].refusal(message, rule="model-data")
            if source["CompressionType"].value == "Gzip":
                message = "AWS unpacks one S3Object, not a prefix. Set it to None."
                yield source["CompressionType"].refusal(message, source["S3Uri"], rule="model-data")


RULES = (_layout, _environment, _images, _sources, _data)
