"""A pipeline as KFP's API takes it: its spec, and the settings of kfp-kubernetes beside that."""

import copy
import os
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from google.protobuf import json_format

from kfp_sagemaker.authoring.api.embedded import as_on_disk
from kfp_sagemaker.authoring.compiled import loading
from kfp_sagemaker.local.environment import RIVAL_VARIABLES
from kfp_sagemaker.step.inputs import Map

_REGION_VARIABLES = {"AWS_REGION", "AWS_DEFAULT_REGION"}


@dataclass
class Package:
    """`spec` is a PipelineSpec, and `platform` a PlatformSpec in its JSON form. Both are our own copies."""

    spec: Any
    platform: Map

    def document(self) -> Map:
        """The field `pipeline_spec` of a run or a recurring run."""
        spec = json_format.MessageToDict(self.spec)
        return {"pipeline_spec": spec, "platform_spec": self.platform} if self.platform else spec

    def take_variables_from(self, secret: str, names: Collection[str]) -> None:
        """Gives every step these keys of a Secret as variables.

        A step keeps a region of its own. Its own keys and endpoint are meant for AWS, and give way.
        """
        replaced = {*names, *RIVAL_VARIABLES} - _REGION_VARIABLES
        kubernetes = self.platform.setdefault("platforms", {}).setdefault("kubernetes", {})
        by_label = kubernetes.setdefault("deploymentSpec", {}).setdefault("executors", {})
        for label, executor in self.spec.deployment_spec["executors"].items():
            if "container" not in executor:
                continue
            settings, container, own = by_label.setdefault(label, {}), executor["container"], set()
            if "env" in container:
                kept = [dict(each.items()) for each in container["env"] if each["name"] not in replaced]
                container["env"] = kept
                own |= {each["name"] for each in kept}
            for source in (*settings.get("secretAsEnv", []), *settings.get("configMapAsEnv", [])):
                source["keyToEnv"] = [
                    each for each in source.get("keyToEnv", []) if each.get("envVar") not in replaced
                ]
                own |= {each.get("envVar") for each in source["keyToEnv"]}
            # Ours would outrank the step's, if that is in the other of the two variables.
            wanted = [name for name in names if not (name in _REGION_VARIABLES and own & _REGION_VARIABLES)]
            keys = [{"secretKey": name, "envVar": name} for name in wanted]
            settings.setdefault("secretAsEnv", []).append({"secretName": secret, "keyToEnv": keys})


def load_package(pipeline: Any) -> Package:
    """Takes a `@dsl.pipeline`, or the path of a .py file or of a compiled .yaml."""
    if isinstance(pipeline, str | os.PathLike):
        path, name = loading.split_reference(os.fspath(pipeline))
        if not loading.is_source(path):
            return Package(*loading.load_with_platform(path))
        pipeline = loading.load_pipeline(path, name)
    pipeline = as_on_disk(pipeline)
    return Package(copy.deepcopy(pipeline.pipeline_spec), loading.platform_of(pipeline))
