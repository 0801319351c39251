"""A step's inputs as the patterns of a policy, in which what only the run will tell is a `*`."""

import logging
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from kfp_sagemaker.aws.resources.kinds import ENDPOINT, ResourceKind
from kfp_sagemaker.core.input_traits import Role
from kfp_sagemaker.core.inputs import Inputs, kind_of, traits_of
from kfp_sagemaker.core.unknown import ANY_MARK, ARTIFACT, FROM_OUR_STEP, UNKNOWN
from kfp_sagemaker.core.values import as_text
from kfp_sagemaker.step.defaults import Defaults
from kfp_sagemaker.step.inputs import AwsInputs, Map
from kfp_sagemaker.step.rights.grants import Grant, Grants
from kfp_sagemaker.step.staging_folder import default_bucket, staging_folder

log = logging.getLogger(__name__)

# The roles of the inputs that can set any field of a request, and of those that SageMaker writes to.
WHOLE_REQUESTS = Role.REQUEST | Role.STUDY
OUTPUTS = Role.OUTPUT_FOLDER | Role.NAMED_OUTPUTS | Role.SIDE_OUTPUT
_ROLE_ARN = re.compile(r"arn:(aws[a-z-]*):iam::(\d{12}):role/[\w+=,.@/-]+")


@dataclass
class StepView:
    """One of our steps in a pipeline. Its methods take inputs by name, or by their roles.

    Attributes:
        model: The class of its operation's inputs.
        inputs: The values that are not at their built-in default. They may hold marks of the unknown.
        creates: The kinds of resource that its operation may create.
        others: All of the pipeline's steps, this one included.
    """

    title: str
    model: type[Inputs]
    inputs: Map
    defaults: Defaults
    creates: tuple[ResourceKind, ...]
    others: list["StepView"]
    _warned: set[str] = field(default_factory=set)

    def names(self, *inputs: str | Role) -> list[str]:
        """The names that these inputs and roles stand for."""
        listed = ([each] if isinstance(each, str) else self.model.names_with(each) for each in inputs)
        return [name for names in listed for name in names]

    def text(self, which: str | Role) -> str:
        """An input's value as text, or "" if it is not set."""
        values = (self.inputs.get(name) for name in self.names(which))
        return next((as_text(value).strip() for value in values if value), "")

    def pattern(self, which: str | Role) -> str:
        """As `text`, with a `*` for each part that is not known."""
        return ANY_MARK.sub("*", self.text(which))

    def has(self, *inputs: str | Role) -> bool:
        """Whether one of these inputs is set, or may be."""
        return any(self.inputs.get(name) for name in self.names(*inputs))

    def fields(self, key: str, *inputs: str | Role) -> list[Any]:
        """The values that stand under `key`, at any depth of these inputs."""
        values = [self.inputs.get(name) for name in self.names(*inputs)]
        return [value for name, value in _fields(values) if name == key]

    def arn(self, service: str, resource: str) -> str:
        """The ARN of a resource in the step's region, and in the account of the pipeline's roles."""
        roles = [
            found
            for step in (self, *self.others)
            for role in step.roles()
            if (found := _ROLE_ARN.match(role))
        ]
        region = self.pattern("region") or "*"
        partition = roles[0][1] if roles else "aws-cn" if region.startswith("cn-") else "aws"
        accounts = {role[2] for role in roles}
        account = accounts.pop() if len(accounts) == 1 else "*"
        region, account = {"s3": ("", ""), "iam": ("", account)}.get(service, (region, account))
        return f"arn:{partition}:{service}:{region}:{account}:{resource}"

    def sagemaker(self, kind: str, name: str) -> str:
        """The ARN of a SageMaker resource. The policy gets it in lower case too; see `spellings`."""
        return name if name.startswith("arn:") else self.arn("sagemaker", f"{kind}/{name or '*'}")

    def roles(self) -> list[str]:
        """The execution roles that the step may pass to SageMaker."""
        texts = (text for name in self.names(WHOLE_REQUESTS) for _, text in _texts(self.inputs.get(name)))
        written = [found[0] for text in texts for found in _ROLE_ARN.finditer(text)]
        from_team = [] if written else self._team_fields("RoleArn")
        return [*filter(None, [self.pattern(Role.EXECUTION_ROLE)]), *written, *from_team]

    def keys(self, role: Role, api_field: str) -> list[str]:
        """The KMS keys in the input with this role, and in that field of any input or of the defaults."""
        nested = [*self.fields(api_field, *self.inputs), *self._team_fields(api_field)]
        patterns = (ANY_MARK.sub("*", key) for key in nested if isinstance(key, str))
        return [*filter(None, [self.pattern(role)]), *patterns]

    def team_defaults(self) -> list[tuple[str, Any]]:
        """The paths and values of the team's defaults for the fields that none of the step's inputs sets."""
        sections = self.model.defaults_sections if issubclass(self.model, AwsInputs) else ()
        return [each for section in sections for each in self.defaults.for_fields(section)]

    def _team_fields(self, api_field: str) -> list[str]:
        return [as_text(value) for path, value in self.team_defaults() if path.split(".")[-1] == api_field]

    def uris(self, *inputs: str | Role) -> list[str]:
        """The S3 prefixes in these inputs. A whole one that is not known is the widest that it can be."""
        found = []
        # Another step that makes the same kind of resource may not have these inputs at all.
        for name in filter(self.has, self.names(*inputs)):
            role = self._role_of(name)
            is_folder = bool(role & (OUTPUTS | Role.STAGING_FOLDER)) and self._is_text(name)
            for key, text in _texts(self.inputs.get(name)):
                if text.startswith("s3://"):
                    slash = "/" if is_folder and not text.endswith(("/", UNKNOWN)) else ""
                    found.append(ANY_MARK.sub("*", text) + slash)
                elif Role.STUDY in role:  # It may be a program.
                    found += re.findall(r"s3://[^\s'\",}]+", ANY_MARK.sub("*", text))
                elif text.startswith(UNKNOWN) and _may_be_uri(key, role, self._is_required(name)):
                    found += self._unknown(name, text)
        return found

    def staging_folders(self) -> list[str]:
        """The folders in which the step may put what it uploads."""
        folder = staging_folder(self.model, self.inputs)
        if not folder.startswith(UNKNOWN):
            return [ANY_MARK.sub("*", folder).rstrip("/") + "/" if folder else self.default_folder]
        deciding = self.names(Role.STAGING_FOLDER, Role.OUTPUT_FOLDER, Role.MODEL, Role.NAMED_OUTPUTS)
        return self.uris(next(name for name in deciding if self.has(name)))

    @property
    def default_folder(self) -> str:
        """The team's bucket, or else the account's default one."""
        _, _, _, region, account, _ = self.arn("sagemaker", "").split(":")
        return self.defaults.folder or f"s3://{default_bucket(region, account)}"

    def written_folders(self) -> list[str]:
        """Where the step and its jobs leave what a later step takes."""
        names = self.names(OUTPUTS | WHOLE_REQUESTS)
        folders = self.uris(*(name for name in names if not self.text(name).startswith(FROM_OUR_STEP)))
        # Beside another step's model it writes into that step's folders, which count already.
        has_own_place = not staging_folder(self.model, self.inputs).startswith(FROM_OUR_STEP)
        if has_own_place and (self.has(Role.STAGED) or self.takes_artifact):
            folders += self.staging_folders()
        return folders

    @property
    def takes_artifact(self) -> bool:
        return any(ARTIFACT in text for _, text in _texts(self.inputs))

    def creators_of(self, kind: ResourceKind) -> list["StepView"]:
        """The pipeline's steps that may create this kind of resource."""
        return [step for step in self.others if kind in step.creates]

    def s3(self, actions: str, uris: list[str], below: str = "") -> Grants:
        """Grants S3's actions on the objects under these prefixes, and ListBucket on their buckets."""
        paths, names = [uri.removeprefix("s3://") for uri in uris], actions.split()
        if "ListBucket" in names:
            yield Grant("s3:ListBucket", [self.arn("s3", path.partition("/")[0]) for path in paths])
        starts = (f"{path.rstrip('/')}/{below}" if below or "/" not in path else path for path in paths)
        objects = [self.arn("s3", re.sub(r"\*+", "*", f"{start}*")) for start in starts]
        yield Grant(" ".join(f"s3:{action}" for action in names if action != "ListBucket"), objects)

    def kms(self, actions: str, keys: list[str], condition: Mapping[str, Any] = {}) -> Grants:
        """Grants actions on KMS keys. A policy can name a key by its alias only in a condition."""
        for key in keys:
            if "alias/" in key:
                alias = {"ForAnyValue:StringLike": {"kms:ResourceAliases": key[key.index("alias/") :]}}
                yield Grant(actions, [self.arn("kms", "key/*")], {**condition, **alias})
            else:
                arn = key if key.startswith("arn:") else self.arn("kms", f"key/{key}")
                yield Grant(actions, [arn], condition)

    def warn_unknown(self, name: str) -> None:
        """Says, once, that the policy is wider than it need be."""
        if name not in self._warned:
            self._warned.add(name)
            log.warning(
                "%s: %s is not known, so the policy allows any. Give --arguments, or narrow it by hand.",
                self.title,
                name,
            )

    def _unknown(self, name: str, text: str) -> list[str]:
        """The prefixes under which an unknown URI can lie."""
        role = self._role_of(name)
        if text.startswith(ARTIFACT):
            return [] if Role.STAGING_FOLDER in role else self.staging_folders()
        if text.startswith(FROM_OUR_STEP) and not role & (OUTPUTS | Role.STAGING_FOLDER):
            # No step outputs the folders in which an endpoint keeps its traffic.
            makers = (step for step in self.others if ENDPOINT not in step.creates)
            return [f"{folder.rstrip('/')}/" for step in makers for folder in step.written_folders()]
        self.warn_unknown(name)
        return ["s3://*"]

    def _role_of(self, name: str) -> Role:
        return traits_of(self.model.model_fields[name]).role

    def _is_text(self, name: str) -> bool:
        return kind_of(self.model.model_fields[name]) is str

    def _is_required(self, name: str) -> bool:
        return self.model.model_fields[name].is_required()


def _may_be_uri(key: str, role: Role, is_required: bool) -> bool:
    """Whether an unknown text under this key may be an S3 URI.

    Optional overrides mostly hold other things, so there only a field that is named for a place counts.
    """
    if Role.REQUEST in role and not is_required:
        return key.startswith("S3") and key.endswith(("Uri", "Path"))
    return not key.endswith(("Type", "Mode", "Name"))


def _fields(value: Any) -> Iterator[tuple[str, Any]]:
    """Every key of every map in a value, with what stands under it."""
    if isinstance(value, dict):
        yield from value.items()
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _fields(item)


def _texts(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Every text in a value, with the key under which it stands."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _texts(item, name)
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item, key)
    elif isinstance(value, str):
        yield key, value.strip()
