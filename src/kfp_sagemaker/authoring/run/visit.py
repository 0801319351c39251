"""One arrival at a step: what it reads now, whether an earlier execution stands, and what it leaves."""

from collections.abc import Callable
from dataclasses import asdict, replace

from kfp_sagemaker.authoring.run.container_io import ContainerCall
from kfp_sagemaker.authoring.run.contents import hash_of
from kfp_sagemaker.authoring.run.earlier_steps import Effect
from kfp_sagemaker.authoring.run.footprint import Products, Sources
from kfp_sagemaker.authoring.run.history import StepRecord
from kfp_sagemaker.authoring.run.ordinary_sources import call_sources, ordinary_sources, with_own_writes
from kfp_sagemaker.authoring.run.our_step import Connect, OurStep
from kfp_sagemaker.authoring.run.products import outdated_version, products_of
from kfp_sagemaker.aws.resources.kinds import ENDPOINT
from kfp_sagemaker.core.errors import Error, InputError
from kfp_sagemaker.core.secrets import masked


def or_reason(look: Callable[[], str]) -> str:
    """Returns what `look` finds against keeping a step. If it cannot look, that is the reason."""
    try:
        return look()
    except (Error, OSError) as error:
        # The first line of an error with several faults only counts them.
        first = masked(error.faults[0]) if isinstance(error, InputError) else str(error)
        cause = first.partition("\n")[0].rstrip(".")
        return f"what it read and made cannot be checked ({cause})"


class Visit:
    """A step that the run has reached. Creating it takes the hashes of what the step is about to read.

    Attributes:
        before: The effects of the steps before it.
        is_lasting: It is one of ours, and makes a job, a model or a version.
        ours: Its plan, if it is lasting or converges.
    """

    def __init__(self, call: ContainerCall, before: set[Effect], connect: Connect) -> None:
        self.call, self.before, self._connect = call, before, connect
        operation = call.task.definition
        self.is_importer = "importer" in call.task.executor
        self.is_ordinary = not call.task.operation and not self.is_importer
        self.is_lasting = bool(operation and operation.has_lasting_result)
        self.only_reads = self.is_importer or bool(operation and operation.only_reads)
        needs_plan = operation and (self.is_lasting or operation.converges)
        self.ours = OurStep(call, operation, connect) if operation and needs_plan else None
        self.sources = Sources()
        self.sources.unseen = or_reason(self._take_sources)

    def _take_sources(self) -> str:
        if self.ours and self.is_lasting:
            self.sources = self.ours.sources()
            is_isolated = self.ours.is_isolated
            effects = {each.outputs if is_isolated else each.everything for each in self.before}
            self.sources.earlier_steps = hash_of(sorted(effects - {""}))
        elif self.is_ordinary:
            self.sources = ordinary_sources(self.call, self._connect("", "", ""))
            self.sources.earlier_steps = hash_of(sorted(each.started for each in self.before))
        else:
            self.sources = call_sources(self.call)
        return self.sources.unseen

    def changed_sources(self, earlier: Sources) -> str:
        """Says why the earlier execution may have read something else, or returns "".

        A step of ours can be called differently and still want the same job, as with another `on_cancel`.
        """
        if change := self.sources.changed_data(earlier):
            return change
        if not self.is_lasting and (change := self.sources.changed_input(earlier)):
            return change
        if self.sources.earlier_steps == earlier.earlier_steps:
            return ""
        return "a step before it has run again" if self.is_ordinary else "a step before it has changed"

    def changed_products(self, earlier: StepRecord) -> str:
        """Says what is no longer as a finished execution left it, or returns ""."""

        def look() -> str:
            if not earlier.products:
                return "the run was ended before it had recorded the step's outputs"
            change = products_of(earlier, self.ours).changed(earlier.products)
            return change or (outdated_version(earlier, self.ours) if self.ours else "")

        return or_reason(look)

    @property
    def follows_a_deployment(self) -> bool:
        """Whether it works on an endpoint that a step before it has just deployed, as `rollback` may.

        What it did to that endpoint in an earlier execution then no longer stands.
        """
        if not self.ours or self.ours.operation.creates:
            return False
        name = str(self.call.parameters.get("endpoint_name", "")).lower()
        return bool(name) and any(each.deployed.lower() == name for each in self.before)

    def with_products(self, taken: StepRecord) -> StepRecord:
        """A step that is taken over, with the hashes of its files if an earlier release recorded none."""
        return taken if taken.products else replace(taken, products=products_of(taken, None))

    def record_end(self, step: StepRecord) -> None:
        """Adds to the record of a step that has just run what it made, and what changed meanwhile."""

        def look() -> str:
            if step.is_finished and not self.is_importer:
                step.products = products_of(step, self.ours)
            if self.is_ordinary:
                step.sources = with_own_writes(self.sources, self.call, self._connect("", "", ""))
            elif self.ours and self.is_lasting and step.is_finished:
                now = replace(self.sources, objects=self.ours.input_objects())
                if change := now.changed_data(self.sources):
                    return f"{change} while it ran"
            return ""

        if not self.sources.unseen and (reason := or_reason(look)):
            step.sources = replace(self.sources, unseen=reason)

    def effects(self, step: StepRecord, is_edited: bool) -> set[Effect]:
        """Those of the steps before it, and its own."""
        if self.only_reads:
            return self.before
        sources, products = step.sources or self.sources, step.products or Products()
        outputs = [step.is_finished, step.outputs, products.files]
        if sources.unseen:
            everything = hash_of(step.started)
        elif self.is_lasting:
            everything = hash_of(products.objects or products.resources)
        elif self.ours:
            everything = hash_of([sources.inputs, products.resources])
        else:
            everything = hash_of([asdict(replace(sources, earlier_steps="")), outputs])
        if not self.is_ordinary:
            deploys = self.ours and ENDPOINT in self.ours.operation.creates and step.is_finished
            deployed = str(step.outputs.get("endpoint_name", "")) if deploys else ""
            return {*self.before, Effect(step.started, everything, deployed=deployed)}
        has_outputs = step.outputs or step.artifacts
        return {
            *self.before,
            Effect(step.started, everything, hash_of(outputs) if has_outputs else "", is_edited),
        }
