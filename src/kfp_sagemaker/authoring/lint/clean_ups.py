"""Clean-ups that would not run. The backend makes each an exit hook of the task that it comes after."""

from collections import Counter

from kfp import dsl

from kfp_sagemaker.authoring.compiled.tasks import Task
from kfp_sagemaker.authoring.lint.findings import Finding, Findings, Severity, Subject
from kfp_sagemaker.aws.resources.kinds import ENDPOINT, INFERENCE_COMPONENT, JOB_KINDS, TRAINING

_PATTERN = "Put the work in one nested pipeline, and give that to authoring.clean_up."


def _hooks(subject: Subject) -> Findings:
    for graph in (subject.root, *subject.tasks):
        hooks = [task for task in graph.children.values() if task.is_clean_up]
        load = Counter(name for hook in hooks for name in hook.upstream)
        for hook in hooks:
            upstream = [graph.children[name] for name in sorted(hook.upstream)]
            if flaw := _flaw(upstream, load):
                yield Finding(hook.title, f"on the backend this clean-up {flaw}. {_PATTERN}")
            elif upstream[0].container and _is_needed_earlier(hook, upstream[0], graph):
                flaw = f"runs only if {upstream[0].title} has started, so not after an earlier step fails"
                yield Finding(hook.title, f"this clean-up {flaw}. {_PATTERN}", Severity.ERROR_IN_SOME_RUNS)
        for task in graph.children.values():
            for hook in hooks:
                if hook.name in task.upstream:
                    cause = (
                        f"it comes after the clean-up {hook.title}, for which the backend refuses the "
                        "pipeline."
                    )
                    yield Finding(task.title, f"{cause} Let nothing depend on a clean-up.")


def _is_needed_earlier(hook: Task, step: Task, graph: Task) -> bool:
    """Whether a task before `step` may leave work for the clean-up. Anyone else's step may."""
    earlier = set(step.upstream)
    # A graph lists its tasks after those that they wait for.
    for name, task in reversed(graph.children.items()):
        if name in earlier:
            earlier.update(task.upstream)
    if not (hook.definition and hook.definition.ends):
        return bool(earlier)
    definitions = (graph.children[name].definition for name in earlier)
    billed = {ENDPOINT, INFERENCE_COMPONENT, *JOB_KINDS}
    return any(not each or billed.intersection(each.creates) for each in definitions)


def _flaw(upstream: list[Task], load: Counter[str]) -> str:
    if not upstream:
        return "never runs, since it comes after no task"
    if len(upstream) > 1:
        return "runs once after each of the tasks that it comes after, without waiting for the rest"
    (task,) = upstream
    if task.loop or "importer" in task.executor:
        return f"is dropped, since it comes after {'a loop' if task.loop else 'an importer'}"
    if load[task.name] > 1:
        return f"may be dropped, since {task.title} has several and keeps one"
    return ""


def _detached_jobs(subject: Subject) -> Findings:
    if not any(task.definition and TRAINING in task.definition.ends for task in subject.steps):
        for task in subject.steps:
            if task.operation and task.constants.get("on_cancel") == "detach":
                cause = "it detaches, so Terminate leaves its job running. Add stop_jobs as a clean-up."
                yield Finding(task.title, cause, Severity.WARNING)


def _stops_other_iterations(subject: Subject) -> Findings:
    """`stop_jobs` goes by the run's key, which all iterations of a loop share."""
    for loop in (task for task in subject.tasks if task.loop):
        if loop.call.get("iteratorPolicy", {}).get("parallelismLimit") == 1:
            continue
        ours = [
            (task, task.definition)
            for task in loop.descendants()
            if task.definition and task.constants.get("run_key") == dsl.PIPELINE_JOB_ID_PLACEHOLDER
        ]
        if any(set(JOB_KINDS).intersection(operation.creates) for _, operation in ours):
            for task in (task for task, operation in ours if TRAINING in operation.ends):
                cause = (
                    "it stops all jobs of the run, so the first iteration to end would stop those of the "
                    "others. Put the whole loop in one nested pipeline, and give that to authoring.clean_up."
                )
                yield Finding(task.title, cause, Severity.ERROR_IN_SOME_RUNS)


RULES = (_hooks, _detached_jobs, _stops_other_iterations)
