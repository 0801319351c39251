"""Inference components, their adapters, their logs, and the instances that SageMaker scales for them.

Where AWS's behaviour is not known, this takes the harsher one.
"""

import copy
import math

from kfp_sagemaker.aws.instance_choices import variant_types
from kfp_sagemaker.aws.resources.components import NAME, STATUS, base_of, copy_counts, log_group
from kfp_sagemaker.aws.resources.kinds import ENDPOINT, ENDPOINT_CONFIG, MODEL
from kfp_sagemaker.aws.resources.kinds import INFERENCE_COMPONENT as COMPONENT
from support.simulated.replies import arn_of, at, error, invalid

NO_ROOM = "There is not enough hardware resources on the instances for this endpoint to create a copy."
# The GPUs of a type, and the MB of its memory that components may reserve.
_HARDWARE = {"ml.g5.xlarge": (1, 2048), "ml.g6e.xlarge": (1, 4096), "ml.g5.12xlarge": (4, 160_000)}
_STATE = "_state"  # What a busy component is doing, in the words of AWS's refusals. Describe leaves it out.
_INSTANCE_SECONDS, _QUICK_SECONDS, _HEALTH_SECONDS = 20, 2, 600


class Components:
    """A part of `World`. `serve(model)` decides how a copy's start goes, and `load(url)` an adapter's.

    A server that fails writes its `lines` after its `seconds`, and is started again until the health
    time-out. `container_logs` has each log group's streams, as lists of times and lines.
    """

    def component(self, name):
        return self.hosted(COMPONENT).get(name)

    def set_copies(self, name, count):
        """Begins the change, as autoscaling would."""
        return self._update_inference_component_runtime_config(name, {"CopyCount": count})

    def _components_on(self, endpoint_name):
        return [each for each in self.hosted(COMPONENT).values() if each["EndpointName"] == endpoint_name]

    def _describe_inference_component(self, **request):
        found = copy.deepcopy(self._named(COMPONENT, request))
        return {key: value for key, value in found.items() if key != _STATE}

    def _list_inference_components(self, EndpointNameEquals="", MaxResults=10, NextToken="0"):
        found = (
            self._components_on(EndpointNameEquals) if EndpointNameEquals else self.hosted(COMPONENT).values()
        )
        keys, end = (NAME, COMPONENT.arn_field, STATUS, "EndpointName"), int(NextToken) + MaxResults
        page = [{key: each[key] for key in keys} for each in list(found)[::-1][int(NextToken) : end]]
        return {COMPONENT.list_key: page} | ({"NextToken": str(end)} if end < len(found) else {})

    def _create_inference_component(self, **request):
        name, endpoint = request[NAME], self._named(ENDPOINT, request)
        if self.component(name):
            raise invalid(f'Cannot create already existing inference component "{arn_of(COMPONENT, name)}".')
        variant = self._variant(endpoint)
        if "ModelName" in variant:
            raise invalid("Inference Components are not supported in this Endpoint.")
        self._require_status(endpoint, "InService")
        body = {key: request[key] for key in (NAME, "EndpointName", "Specification")}
        body |= {"EndpointArn": endpoint["EndpointArn"], "VariantName": variant["VariantName"]}
        if base_of(request):
            if {"VariantName", "RuntimeConfig"} & request.keys():
                raise invalid("An adapter takes no variant and no copy count.")
            seconds, failure = self._load(body, request["Specification"])
            done = {}
        else:
            if request.get("VariantName") != variant["VariantName"]:
                raise invalid(f'Could not find variant "{request.get("VariantName")}".')
            count = request["RuntimeConfig"]["CopyCount"]
            seconds, failure = self._start_copies(body, request["Specification"], count, count)
            body["RuntimeConfig"], done = _counts(0, count), {"RuntimeConfig": _counts(count, count)}
        reply, now = self._register(COMPONENT, request), at(self.clock.now())
        body |= {STATUS: "Creating", _STATE: "CREATE", "CreationTime": now, "LastModifiedTime": now}
        self._hosted[COMPONENT][name] = body | reply
        ending = {STATUS: "Failed", "FailureReason": failure} if failure else done | {STATUS: "InService"}
        self._change(name, seconds, ending, COMPONENT)
        return reply

    def _update_inference_component(self, Specification=None, RuntimeConfig=None, **request):
        """A rolled-back update shows only in the specification, and no update clears an old reason."""
        found = self._changeable(request[NAME])
        if base_of(found):
            new = found["Specification"] | Specification
            (seconds, failure), done = self._load(found, new), {"Specification": new}
        else:
            new, running = Specification or found["Specification"], copy_counts(found)[0]
            count = RuntimeConfig["CopyCount"] if RuntimeConfig else copy_counts(found)[1]
            at_once = count + running
            if policy := request.get("DeploymentConfig", {}).get("RollingUpdatePolicy"):
                at_once = max(count, running) + _batch(policy["MaximumBatchSize"], count)
            seconds, failure = self._start_copies(found, new, count, at_once)
            done = {"Specification": new, "RuntimeConfig": _counts(count, count)}
        self._change(found[NAME], 0, {STATUS: "Updating", _STATE: "UPDATE"}, COMPONENT)
        ending = {"FailureReason": failure} if failure else done
        self._change(found[NAME], seconds, ending | {STATUS: "InService"}, COMPONENT)
        return {COMPONENT.arn_field: found[COMPONENT.arn_field]}

    def _update_inference_component_runtime_config(self, InferenceComponentName, DesiredRuntimeConfig):
        found, count = self._changeable(InferenceComponentName), DesiredRuntimeConfig["CopyCount"]
        if base_of(found):
            raise invalid("An adapter has no copies of its own.")
        running, seconds, failure = copy_counts(found)[0], _QUICK_SECONDS, ""
        if count > running:
            seconds, failure = self._start_copies(found, found["Specification"], count, count)
        begun = {STATUS: "Updating", _STATE: "UPDATE_RC", "RuntimeConfig": _counts(running, count)}
        self._change(found[NAME], 0, begun, COMPONENT)
        ending = {"FailureReason": failure} if failure else {"RuntimeConfig": _counts(count, count)}
        self._change(found[NAME], seconds, ending | {STATUS: "InService"}, COMPONENT)
        return {COMPONENT.arn_field: found[COMPONENT.arn_field]}

    def _delete_inference_component(self, **request):
        found = self._named(COMPONENT, request)
        if found[STATUS] != "Failed":
            _require_rest(found, "delete")
        if any(base_of(each) == found[NAME] for each in self.hosted(COMPONENT).values()):
            raise invalid(f'Cannot delete inference component "{found[COMPONENT.arn_field]}" with adapters.')
        self._change(found[NAME], 0, {STATUS: "Deleting", _STATE: "DELETE"}, COMPONENT)
        self._change(found[NAME], _QUICK_SECONDS, None, COMPONENT)
        return {}

    def _note_tagging(self, arn):
        for each in self.hosted(COMPONENT).values():
            if each[COMPONENT.arn_field] == arn:
                each["LastModifiedTime"] = at(self.clock.now())

    def _changeable(self, name):
        found = self._named(COMPONENT, {NAME: name})
        _require_rest(found, "update")
        self._require_status(self._named(ENDPOINT, found), "InService")
        return found

    def _variant(self, endpoint):
        return self._named(ENDPOINT_CONFIG, endpoint)["ProductionVariants"][0]

    def _load(self, adapter, specification):
        """How long an adapter takes to load, and why it fails."""
        base = self._named(COMPONENT, {NAME: base_of({"Specification": specification})})
        _require_rest(base, "update")
        if base_of(base) or base["EndpointName"] != adapter["EndpointName"]:
            raise invalid(f"{base[NAME]} is no base inference component of this endpoint.")
        if not copy_counts(base)[0]:
            raise invalid(f"The base inference component {base[NAME]} has no copy.")
        start = self.load(specification["Container"]["ArtifactUrl"])
        self._log(base[NAME], start)
        return start.seconds, start.failure

    def _start_copies(self, component, specification, count, at_once):
        """How long the start takes, and why it fails. `at_once` copies need room at the same time."""
        endpoint, model = self._named(ENDPOINT, component), self._named(MODEL, specification)
        if not count:
            return _QUICK_SECONDS, ""
        variant, (state,) = self._variant(endpoint), endpoint["ProductionVariants"]
        others = [
            (each["Specification"], copy_counts(each)[1])
            for each in self._components_on(endpoint["EndpointName"])
            if each[NAME] != component[NAME] and not base_of(each) and each[STATUS] != "Failed"
        ]
        needed = sum(_share(each, variant) * copies for each, copies in [*others, (specification, at_once)])
        running = state["DesiredInstanceCount"]
        if needed > variant.get("ManagedInstanceScaling", {}).get("MaxInstanceCount", running):
            return _QUICK_SECONDS, NO_ROOM
        start = self.serve(model)
        self._log(component[NAME], start)
        if (grown := math.ceil(needed)) > running:
            # It is still Updating when a quick component is already in service.
            state |= {"CurrentInstanceCount": grown, "DesiredInstanceCount": grown}
            self._change(endpoint["EndpointName"], 0, {"EndpointStatus": "Updating"})
            self._change(endpoint["EndpointName"], _INSTANCE_SECONDS, {"EndpointStatus": "InService"})
        limits = specification.get("StartupParameters", {})
        limit = limits.get("ContainerStartupHealthCheckTimeoutInSeconds", _HEALTH_SECONDS)
        return limit if start.failure else start.seconds, start.failure

    def _log(self, name, start):
        if start.lines:
            streams, now = self.container_logs.setdefault(log_group(name), {}), self.clock.now()
            events = [(now + start.seconds, line) for line in start.lines]
            streams[f"AllTraffic/i-0/{len(streams)}"] = {"created": now, "events": events}

    def _describe_log_streams(self, logGroupName, **request):
        if not logGroupName.startswith((COMPONENT.log_group, *self.container_logs)):
            return super()._describe_log_streams(logGroupName, **request)
        if logGroupName not in self.container_logs:
            raise error("ResourceNotFoundException", "The specified log group does not exist.")
        streams = self.container_logs[logGroupName].items()
        return {
            "logStreams": [
                {"logStreamName": name, "creationTime": int(1000 * each["created"])} for name, each in streams
            ]
        }

    def _get_log_events(self, logGroupName, **request):
        if logGroupName not in self.container_logs:
            return super()._get_log_events(logGroupName, **request)
        written = self.container_logs[logGroupName][request["logStreamName"]]["events"]
        written = [(int(1000 * time), line) for time, line in written if time <= self.clock.now()]
        new = written[int(request.get("nextToken", 0)) :]
        events = [
            {"timestamp": time, "message": line} for time, line in new if time >= request.get("startTime", 0)
        ]
        return {
            "events": events,
            **dict.fromkeys(("nextForwardToken", "nextBackwardToken"), str(len(written))),
        }


def _require_rest(component, verb):
    if component[STATUS] != "InService":
        state = "FAILED" if component[STATUS] == "Failed" else f"{component[_STATE]}_IN_PROGRESS"
        arn = component[COMPONENT.arn_field]
        raise invalid(f'Cannot {verb} inference component "{arn}" while it is in state {state}.')


def _counts(current, desired):
    return {"CurrentCopyCount": current, "DesiredCopyCount": desired}


def _batch(size, count):
    copies = size["Value"] if size["Type"] == "COPY_COUNT" else size["Value"] * count / 100
    if not 0.05 * count <= copies <= 0.5 * count:
        raise invalid("The batch size must be between 5% and 50% of the copies.")
    return math.ceil(copies)


def _share(specification, variant):
    """The part of an instance that one copy takes, on the type that holds the fewest."""
    needs, fitting = specification["ComputeResourceRequirements"], []
    for gpus, memory in (_HARDWARE.get(each, (0, 2048)) for each in variant_types(variant)):
        fitting.append(memory // needs["MinMemoryRequiredInMb"])
        if wanted := needs.get("NumberOfAcceleratorDevicesRequired"):
            fitting.append(gpus // wanted)
    return 1 / min(fitting) if min(fitting) else math.inf
