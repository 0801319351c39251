"""A request under construction, each field traceable to the input that set it."""

import contextlib
import copy
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from typing import Any

from kfp_sagemaker.aws.client.api_models import input_shape
from kfp_sagemaker.aws.client.calls import Call
from kfp_sagemaker.aws.validation import constraints
from kfp_sagemaker.aws.validation.constraints import REGION, FieldPath, Violation
from kfp_sagemaker.aws.validation.rules import request_violations
from kfp_sagemaker.aws.validation.wording import as_problem, in_force
from kfp_sagemaker.core.errors import InputError
from kfp_sagemaker.core.inputs import Inputs, traits_of
from kfp_sagemaker.core.secrets import remember
from kfp_sagemaker.step.plan import Planner


class RequestDraft:
    """A request that an operation is building. `checked` validates it and turns it into a `Call`."""

    def __init__(self, planner: Planner, operation: str, service: str = "sagemaker") -> None:
        self.planner, self.operation, self.service = planner, operation, service
        self.request: dict[str, Any] = {}
        self.uploads: dict[str, bytes] = {}
        self.live_fields: dict[str, str] = {}
        # The rules that cannot be judged yet, while the request is only a template for others.
        self.postponed_rules: Collection[str] = ()
        # Each makes a request that a later attempt may send in place of this one. They are checked too.
        self.variations: list[Callable[[dict[str, Any]], dict[str, Any]]] = []
        self._sources: dict[FieldPath, tuple[str, ...]] = {}

    def put(self, path: str, value: Any, *sources: str) -> None:
        """Sets a dotted field, unless the value is empty, and remembers the inputs that it comes from."""
        steps = _steps(path)
        self._sources[steps] = sources
        if value is None or value in ("", {}, []):
            return
        holder: Any = self.request
        for step, following in itertools.pairwise(steps):
            if isinstance(step, str):
                holder = holder.setdefault(step, [] if isinstance(following, int) else {})
            else:
                holder.extend({} for _ in range(step + 1 - len(holder)))
                holder = holder[step]
        holder[steps[-1]] = copy.deepcopy(value)

    def take(self, inputs: Inputs, prefix: str = "") -> None:
        """Sets the field of every input that declares one with `to=`.

        `prefix` goes before each field's path, unless that path starts with a dot.
        """
        for name, info in type(inputs).model_fields.items():
            if target := traits_of(info).to:
                value = getattr(inputs, name)
                # An integer whose default is 0 or -1 uses that default to mean "not set".
                is_unset = type(value) is int and value == info.default and value <= 0
                path = target[1:] if target.startswith(".") else prefix + target
                self.put(path, None if is_unset else value, name)

    def fields_from(self, name: str) -> list[FieldPath]:
        """The fields that this input alone has set."""
        return [path for path, sources in self._sources.items() if sources == (name,)]

    def sources_of(self, path: str) -> tuple[str, ...]:
        """The inputs that have set a dotted field, or the nearest part that holds it."""
        return self._sources_at(_steps(path))

    def _sources_at(self, path: FieldPath) -> tuple[str, ...]:
        starts = (path[:length] for length in range(len(path), -1, -1))
        return next((self._sources[start] for start in starts if start in self._sources), ())

    def part(self, path: str) -> Any:
        """The request's value at a dotted path, or None."""
        return _part_at(self.request, _steps(path))

    def complete(self, overrides: dict[str, Any]) -> None:
        """Adds the team's tags and other defaults, and then the input request_overrides, which wins."""
        defaults = self.planner.defaults
        if "request_overrides" in defaults.taken:
            overrides = self._sparing_chosen_inputs(overrides, self.request, ())
        self._attribute_to_defaults(defaults.complete(self.operation, self.request))
        self.merge(overrides, "request_overrides")
        self._attribute_to_defaults(
            defaults.protect(self.operation, self.request, list(nulled_paths(overrides)))
        )

    def _sparing_chosen_inputs(self, changes: dict[str, Any], holder: Any, path: FieldPath) -> dict[str, Any]:
        """A team's overrides, without those that would replace or remove what a given input has set."""
        present = dict(enumerate(holder)) if isinstance(holder, list) else holder
        kept = {}
        for text, value in changes.items():
            key = int(text) if isinstance(holder, list) and text.isdigit() else text
            current = present.get(key)
            if isinstance(value, dict) and isinstance(current, dict | list):
                if inner := self._sparing_chosen_inputs(value, current, (*path, key)):
                    kept[text] = inner
            elif current is None or not self._is_chosen((*path, key), current):
                kept[text] = value
        return kept

    def _is_chosen(self, path: FieldPath, value: Any) -> bool:
        """Whether a given input has set this field of the request, or any field within it."""
        if value and isinstance(value, dict | list):
            parts = value.items() if isinstance(value, dict) else enumerate(value)
            return any(self._is_chosen((*path, key), part) for key, part in parts)
        starts = (path[:length] for length in range(len(path), 0, -1))
        sources = next((self._sources[start] for start in starts if start in self._sources), ())
        return bool(sources) and sources[0] in self.planner.defaults.chosen

    def _attribute_to_defaults(self, paths: Iterable[str]) -> None:
        for steps in map(_steps, paths):
            self._sources[steps] = (*self._sources.get(steps, ()), "defaults")

    def merge(self, changes: dict[str, Any], source: str) -> None:
        """Merges `changes` into the request, key by key, and attributes them to the input `source`.

        Null removes a field. A map with the keys "0", "1" and so on changes those items of a list.
        """
        self._merge(self.request, changes, (), source)
        self.request = constraints.conformed(input_shape(self.operation, self.service), self.request)

    def _merge(self, holder: Any, changes: dict[str, Any], path: FieldPath, source: str) -> None:
        for text, value in changes.items():
            key: Any = int(text) if isinstance(holder, list) else text
            current = holder[key] if isinstance(holder, list) else holder.get(key)
            indexes = {str(index) for index in range(len(current))} if isinstance(current, list) else set()
            if isinstance(value, dict) and (isinstance(current, dict) or (value and set(value) <= indexes)):
                self._merge(current, value, (*path, key), source)
                continue
            here = (*path, key)
            self._sources = {
                known: names for known, names in self._sources.items() if known[: len(here)] != here
            }
            self._sources[here] = (source,)
            holder[key] = copy.deepcopy(value)

    def checked(self, excused: Callable[[Violation], bool] = lambda _: False) -> Call:
        """Notes each violation of the API's rules that is not `excused`, and freezes the request."""
        self.planner.defaults.drop_unfit_volume_key(self.request)
        remember(self.request)
        sent = self.planner.secrets.request_to_send(self.request)
        for request in (sent, *(vary(sent) for vary in self.variations)):
            found = request_violations(self.operation, request, known_region(self.planner), self.service)
            self.note(each for each in in_force(found, self.postponed_rules) if not excused(each))
        request, sources = copy.deepcopy(self.request), dict(self._sources)
        call = Call(self.operation, request, self.service, dict(self.uploads), sources=sources)
        return call.when("", **self.live_fields)

    def note(self, violations: Iterable[Violation]) -> None:
        """Notes faults and warnings under the names of the inputs that set their fields."""
        planner = self.planner
        # One mistake gets one message: the operation's own, rather than the API's for the gap that it left.
        explained = {fault.inputs[0] for fault in planner.faults.keys() - planner.violations}
        for violation in in_force(violations, planner.skipped):
            problem = as_problem(violation, self._sources)
            if "request_overrides" in problem.inputs and self._is_about_a_gap(violation):
                problem = replace(problem, is_gap=True)
            if explained.isdisjoint(problem.inputs):
                noted = planner.warnings if violation.is_warning else planner.faults
                noted[problem] = None
                planner.violations.add(problem)

    def _is_about_a_gap(self, violation: Violation) -> bool:
        """Whether it concerns a field that is absent, or changes to the items of a list that is."""
        if violation.kind == "type":
            value = _part_at(self.request, violation.path)
            is_by_index = isinstance(value, dict) and all(str(key).isdigit() for key in value)
            return violation.limit == "list" and is_by_index
        paths = (path for path in (violation.path, *violation.related) if path != REGION)
        return violation.kind != "unknown" and any(_part_at(self.request, path) is None for path in paths)

    def attribute_the_rest_to(self, source: str) -> None:
        """Names the input to blame for a fault in any field that has no source of its own."""
        self._sources[()] = (source,)


def known_region(planner: Planner) -> str:
    """The step's region, or "" where it is not known. A dry run needs none."""
    with contextlib.suppress(InputError):
        return planner.region if planner.knows_region else ""
    return ""


def _steps(path: str) -> FieldPath:
    return tuple(int(step) if step.isdigit() else step for step in path.split("."))


def _part_at(holder: Any, path: FieldPath) -> Any:
    for step in path:
        parts = dict(enumerate(holder)) if isinstance(holder, list) else holder
        holder = parts.get(step) if isinstance(parts, dict) else None
    return holder


def nulled_paths(changes: Any, start: str = "") -> Iterator[str]:
    """The dotted paths that overrides set to null."""
    if changes is None:
        yield start[:-1]
    elif isinstance(changes, dict | list):
        for key, value in changes.items() if isinstance(changes, dict) else enumerate(changes):
            yield from nulled_paths(value, f"{start}{key}.")
