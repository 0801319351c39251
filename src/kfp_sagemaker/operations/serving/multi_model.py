"""Refuses a model of several archives that its image could not serve."""

import re

from kfp_sagemaker.aws.framework_images import built_in_algorithm
from kfp_sagemaker.aws.language_images import engine_of
from kfp_sagemaker.aws.script_images import ScriptImage
from kfp_sagemaker.step.inputs import Map
from kfp_sagemaker.step.plan import Planner

_BUILT_IN_FOR_SEVERAL = ("knn", "linear-learner", "randomcutforest", "xgboost")
_SERVES_ONE_MODEL = re.compile(r".*-tgi-inference|tei(-cpu)?|(huggingface-)?sglang")
_CAUSES = ("image", "framework", "environment", "entry_point")


def check_multi_model(container: Map, planner: Planner) -> None:
    uri = str(container.get("Image", ""))
    image, algorithm = ScriptImage(uri), built_in_algorithm(uri)
    if engine_of(uri) or _SERVES_ONE_MODEL.fullmatch(image.repository):
        message = (
            "this image serves one language model. To share its GPUs, use deploy_inference_component for "
            "each model, or deploy_adapter for each fine-tuning of one."
        )
    elif algorithm and algorithm not in _BUILT_IN_FOR_SEVERAL:
        message = f"AWS's {algorithm} image serves only one model. Create a model for each archive."
    elif image.is_scikit_learn and "SAGEMAKER_PROGRAM" not in (container.get("Environment") or {}):
        message = (
            "scikit-learn's image needs one script for all the models, and ignores those in their archives. "
            "Give an entry_point that has a model_fn."
        )
    else:
        return
    planner.refuse(message, "multi_model", *_CAUSES, rule="model-data")
