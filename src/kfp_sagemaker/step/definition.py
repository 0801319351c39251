"""An operation's one definition, from which come its command, manifest, Python API and reference."""

import pkgutil
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, cast

from pydantic import BaseModel, ConfigDict, Field
from pydantic.fields import FieldInfo

from kfp_sagemaker.aws.client.session import Aws
from kfp_sagemaker.aws.resources.kinds import JOB_KINDS, MODEL, MODEL_VERSION, ResourceKind
from kfp_sagemaker.bootstrap import needs
from kfp_sagemaker.core.inputs import InputsT, traits_of
from kfp_sagemaker.core.problems import Problems
from kfp_sagemaker.step.artifacts import Artifact
from kfp_sagemaker.step.plan import Plan, Planner, WorkT
from kfp_sagemaker.step.rights.grants import Grants
from kfp_sagemaker.step.rights.view import StepView


class Outputs(BaseModel):
    """What an operation yields. Declare each with `output`."""

    model_config = ConfigDict(
        frozen=True, protected_namespaces=(), defer_build=True, arbitrary_types_allowed=True
    )


def output(description: str) -> Any:
    """Declares an output: a str, int, float, bool, dict or list, or an `Artifact`."""
    return Field(description=description)


def is_usually_given(field: FieldInfo) -> bool:
    """Whether an input is required, or is needed unless the team's defaults supply it."""
    return bool(field.is_required() or traits_of(field).needed)


def artifact_type(field: FieldInfo) -> str:
    """KFP's name for the type of an output that is an artifact, or "" for a parameter."""
    return next((kind.kfp_type for kind in Artifact.__subclasses__() if kind is field.annotation), "")


@dataclass(frozen=True)
class Usage:
    """How an operation is introduced, in its `--help`, its reference page and its docstring.

    Attributes:
        example: Inputs with which it runs on the local service. They count as often needed.
        often: The other inputs that most people need, with spaces between them.
        after: The operations whose examples have to run first, in order.
        own_title: The heading of the inputs that are in no shared group.
    """

    example: Mapping[str, Any]
    often: str = ""
    after: tuple[str, ...] = ()
    own_title: str = "Further settings"


def no_rights(_: StepView) -> Grants:
    """The `rights` of an operation that makes no call to AWS."""
    return iter(())


def _no_study(inputs: InputsT, _: Problems) -> InputsT:
    return inputs


@dataclass(frozen=True)
class Operation(Generic[InputsT, WorkT]):
    """An operation. Its module gives its name and its description, whose first line is the summary.

    Attributes:
        title: The component's name, from which kfp makes the keys of its tasks.
        plan: Drafts the requests and notes every fault, calling nothing. It also runs on inputs that have
            faults or are not known yet, which it finds at their default or empty. After a fault it may give
            up, with None. Its first parameter's type declares the inputs.
        run: Carries out the work of a plan that has no fault. The type that it returns declares the outputs.
        usage: Its example, and the order of its inputs.
        rights: The IAM rights for the calls that the step itself makes.
        execution_rights: The rights that SageMaker needs, as the execution role, for what the step creates.
        creates: The kinds of resource that it may create, or change.
        ends: The kinds of resource that it stops or deletes.
        many_jobs: It runs a series of jobs, and not a single one.
        apply_study: Adds the inputs that a study brings. It is the last stage of `resolve`.
        only_reads: It changes nothing that a later step could see, apart from its outputs. So when
            `run --resume` runs it again, the steps after it are kept unless those outputs differ.
        converges: It looks at what is live, and changes only what differs from its inputs. So a resumed run
            lets it keep its generated names. Any other step that reads or sets live state gets new keys.
        libraries: What it imports beyond the basic libraries, which a pod on the stock image installs.
        launcher: Its script in the retired components' image of 2019, if that had one.
        short_name: Its steps' name in KFP's graph, if its own name has more than 16 characters.
    """

    title: str
    plan: Callable[[InputsT, Planner], Plan[WorkT] | None]
    run: Callable[[WorkT, Aws], Outputs]
    usage: Usage
    rights: Callable[[StepView], Grants]
    execution_rights: Callable[[StepView], Grants] = no_rights
    creates: tuple[ResourceKind, ...] = ()
    ends: tuple[ResourceKind, ...] = ()
    many_jobs: bool = False
    apply_study: Callable[[InputsT, Problems], InputsT] = _no_study
    only_reads: bool = False
    converges: bool = False
    libraries: tuple[str, ...] = needs.IMAGE_TABLES
    launcher: str = ""
    short_name: str = ""

    @property
    def name(self) -> str:
        return self.plan.__module__.rpartition(".")[2]

    @property
    def sibling_names(self) -> list[str]:
        """The names of all operations, this one included. None of them is imported for it."""
        package = sys.modules[self.plan.__module__.rpartition(".")[0]]
        return [module.name for module in pkgutil.iter_modules(package.__path__) if not module.ispkg]

    @property
    def description(self) -> str:
        return (sys.modules[self.plan.__module__].__doc__ or self.title).strip()

    @property
    def has_lasting_result(self) -> bool:
        """Whether all that it does is to make jobs, models or versions from its inputs.

        Only such a step can be kept by a resumed run. Any other counts as reading or setting live state.
        """
        return bool(self.creates) and not self.ends and {*self.creates} <= {*JOB_KINDS, MODEL, MODEL_VERSION}

    @property
    def inputs(self) -> type[InputsT]:
        return cast(type[InputsT], next(iter(self.plan.__annotations__.values())))

    @property
    def outputs(self) -> type[Outputs]:
        return cast(type[Outputs], self.run.__annotations__["return"])

    @property
    def input_fields(self) -> Mapping[str, FieldInfo]:
        """The inputs in the order of the help: the required ones, the operation's own, then shared ones."""
        fields = self.inputs.model_fields
        names = (name for model in self.inputs.__mro__ for name in getattr(model, "__annotations__", {}))
        ordered = dict.fromkeys(name for name in names if name in fields)
        return {
            name: fields[name]
            for name in sorted(ordered, key=lambda name: not is_usually_given(fields[name]))
        }
