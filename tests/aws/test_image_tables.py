"""The look-up that does without the SageMaker SDK gives the SDK's own answers."""

import functools
import itertools

import pytest

from kfp_sagemaker.aws import framework_images
from kfp_sagemaker.aws.image_tables import LANGUAGE_FRAMEWORKS, language_image, usual_image
from kfp_sagemaker.aws.language_images import engine_of

INSTANCES = ["ml.m5.large", "ml.g4dn.xlarge", "ml.c7g.large", "ml.p4d.24xlarge", "ml.inf2.xlarge"]
REGIONS = ["us-east-1", "cn-north-1", "us-gov-west-1", "us-iso-east-1"]


def test_an_image_is_found_or_left_to_the_sdk():
    found = usual_image("sklearn", "1.2-1", "", "ml.m5.large", "us-east-1", "inference")
    assert found == "683313688378.dkr.ecr.us-east-1.amazonaws.com/sagemaker-scikit-learn:1.2-1-cpu-py3"
    assert not usual_image("sklearn", "9", "", "ml.m5.large", "us-east-1", "inference")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["huggingface", "pytorch", "sklearn", "tensorflow", "xgboost"])
def test_every_answer_is_the_sdks(name, monkeypatch):
    monkeypatch.setattr(framework_images, "usual_image", lambda *_: "")
    sdk, answered = framework_images._image_uris(), 0
    monkeypatch.setattr(sdk.utils, "_botocore_resolver", functools.cache(sdk.utils._botocore_resolver))
    for scope in ("training", "inference"):
        table = sdk.config_for_framework(name)[scope]
        places = [
            *((each, REGIONS[0]) for each in INSTANCES),
            *((INSTANCES[1], each) for each in REGIONS[1:]),
        ]
        versions = [*table["versions"], *table.get("version_aliases", {})]
        for version, python, place in itertools.product(versions, ["", "py310"], places):
            if ours := usual_image(name, version, python, *place, scope):
                assert ours == framework_images.find_image(name, version, python, *place, scope)
                answered += 1
    assert answered > 10


@pytest.mark.slow
@pytest.mark.parametrize("name", LANGUAGE_FRAMEWORKS)
def test_every_language_image_is_the_sdks_and_is_known_again(name):
    sdk = framework_images._image_uris()
    tables = sdk.config_for_framework(name)
    table = tables.get("inference", tables)
    for version in [*table["versions"], *table["version_aliases"]]:
        ours = language_image(name, version, "", "us-east-1")
        assert ours == sdk.retrieve(name, "us-east-1", version, None, "ml.g5.xlarge", image_scope="inference")
        assert engine_of(ours)
