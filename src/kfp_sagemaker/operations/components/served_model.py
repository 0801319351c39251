"""A model as a component would serve it."""

import functools
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from kfp_sagemaker.aws.client import s3
from kfp_sagemaker.aws.client.session import Aws, AwsError
from kfp_sagemaker.aws.image_digests import UnknownDigestError, image_digest, images_in
from kfp_sagemaker.aws.language_images import Engine, LanguageServer
from kfp_sagemaker.aws.resources.kinds import MODEL
from kfp_sagemaker.aws.resources.loaded_files import Contents, Listing, list_files
from kfp_sagemaker.aws.resources.model_containers import resolved_containers
from kfp_sagemaker.aws.resources.model_files import files_of
from kfp_sagemaker.aws.resources.names import digest
from kfp_sagemaker.aws.resources.resource import Description, find
from kfp_sagemaker.core.secrets import without_secrets

log = logging.getLogger(__name__)

_SETTINGS = (
    *("PrimaryContainer", "Containers", "InferenceExecutionConfig"),
    *("ExecutionRoleArn", "VpcConfig", "EnableNetworkIsolation"),
)


@dataclass(frozen=True)
class ServedModel:
    """A model's description, and what follows from it. Each property asks AWS once, when it is first used."""

    aws: Aws
    description: Description

    @classmethod
    def find(cls, aws: Aws, name: str) -> Self | None:
        return cls(aws, found) if name and (found := find(aws, MODEL, name)) else None

    @property
    def name(self) -> str:
        return str(self.description[MODEL.name_field])

    @property
    def settings(self) -> Description:
        """All that decides how it serves, apart from the content of its files and images."""
        return {key: self.description[key] for key in _SETTINGS if self.description.get(key)}

    @functools.cached_property
    def containers(self) -> list[Description]:
        return resolved_containers(self.aws, self.description)

    @property
    def server(self) -> LanguageServer | None:
        return LanguageServer.of_model({"Containers": self.containers})

    @property
    def uris(self) -> list[str]:
        """Where its files are. A folder's URI ends in a slash."""
        more = (source for each in self.containers for source in each.get("AdditionalModelDataSources", []))
        uris = [*map(files_of, self.containers), *(each["S3DataSource"]["S3Uri"] for each in more)]
        return list(filter(None, uris))

    @functools.cached_property
    def has_only_variables(self) -> bool:
        """Whether its variables are certain to be its server's settings. A file of the model's may win."""
        if not (server := self.server) or not server.may_have_settings_file or not self.uris:
            return True
        if server.engine is not Engine.LMI or not self.uris[0].endswith("/"):
            return False
        try:
            return s3.head(self.aws, f"{self.uris[0]}serving.properties") is None
        except AwsError as error:
            if not error.denied:
                raise
            return False

    @functools.cached_property
    def listing(self) -> Listing:
        return list_files(self.aws, self.uris)

    @functools.cached_property
    def contents(self) -> Contents:
        known = {"files": self.listing.hashed, "settings": digest(without_secrets(self.settings))}
        try:
            known["images"] = digest([image_digest(self.aws, each) for each in images_in(self.containers)])
        except UnknownDigestError as error:
            log.info("If its tag was moved to another image, that goes unnoticed. %s", error)
        return Contents(**known)

    def differences_from(self, component: Description, tags: Mapping[str, str]) -> list[str]:
        """How it differs from the model that a component has loaded: in files, settings or images."""
        name = component["Specification"].get("ModelName", "")
        live = self if name == self.name else self.find(self.aws, name)
        # A component whose model is gone cannot start another copy, so any model is better.
        if not live or live.settings != self.settings:
            return ["settings"]
        if loaded := Contents.recorded(tags, name):
            return loaded.differences(self.contents)
        # Someone else deployed it, so only the times can tell.
        if live.description["CreationTime"] > component["LastModifiedTime"]:
            return ["settings"]
        earliest_load = max(live.description["CreationTime"], component["CreationTime"])
        return ["files"] if self.listing.is_newer_than(earliest_load) else []
