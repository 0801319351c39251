"""Models, endpoint configs and endpoints."""

import copy

from kfp_sagemaker.aws.resources.kinds import ENDPOINT, ENDPOINT_CONFIG, MODEL
from kfp_sagemaker.step.inputs import DEFAULT_INSTANCE_TYPE
from support.simulated.replies import arn_of, at, invalid, missing, over_quota

HOSTING_KINDS = (MODEL, ENDPOINT_CONFIG, ENDPOINT)
_SETTLING_SECONDS = 2
_PENDING, _EXCLUDED = "PendingDeploymentSummary", "ExcludeRetainedVariantProperties"


class Hosting:
    """A part of `World`. A resource's coming changes are scheduled, and applied at the next look.

    An endpoint can use a new config after `config_lag` seconds, and Describe shows it after half of that.
    """

    def hosted(self, kind):
        """The descriptions of today's resources of a kind, by name."""
        while self._schedule and self._schedule[0][0] <= self.clock.now():
            time, changed, name, changes = self._schedule.pop(0)
            if changes is None:
                self._forget(changed, name)
            else:
                self._hosted[changed][name] |= changes | {"LastModifiedTime": at(time)}
        return self._hosted[kind]

    def _change(self, name, seconds, changes, kind=ENDPOINT):
        self._schedule.append((self.clock.now() + seconds, kind, name, changes))
        self._schedule.sort(key=lambda change: change[0])

    def _named(self, kind, request, lag=0):
        found = self.hosted(kind).get(name := request[kind.name_field])
        lag = lag if kind is ENDPOINT_CONFIG else 0
        if not found or (lag and self.clock.now() < found["CreationTime"].timestamp() + lag):
            raise missing(kind, name)
        return found

    def _forget(self, kind, name):
        del self._hosted[kind][name], self.tags[arn_of(kind, name)]

    def _describe_hosted(self, kind, request):
        return copy.deepcopy(self._named(kind, request, self.config_lag / 2))

    def _list_hosted(self, kind, request):
        found = [each for name, each in self.hosted(kind).items() if request.get("NameContains", "") in name]
        keys = (kind.name_field, kind.arn_field, kind.status_field, "CreationTime", "LastModifiedTime")
        return {kind.list_key: [{key: each[key] for key in keys if key in each} for each in found[::-1]]}

    def _create_hosted(self, kind, request):
        if (name := request[kind.name_field]) in self.hosted(kind):
            words = kind.noun.replace("config", "configuration")
            raise invalid(f'Cannot create already existing {words} "{arn_of(kind, name)}".')
        for variant in request.get("ProductionVariants", []):
            if "ModelName" not in variant and "ExecutionRoleArn" in request:
                continue
            self._named(MODEL, variant)
        body = {key: value for key, value in request.items() if key != "Tags"}
        if kind is ENDPOINT:
            variants, start = self._start_fleet(name, request)
            self._check_room(variants)
            body |= {"EndpointStatus": "Creating", "ProductionVariants": variants}
            body |= {"LastModifiedTime": at(self.clock.now())}
            failed = {"EndpointStatus": "Failed", "FailureReason": start.failure}
            self._change(name, start.seconds, failed if start.failure else {"EndpointStatus": "InService"})
        reply = self._register(kind, request)
        self._hosted[kind][name] = body | reply | {"CreationTime": at(self.clock.now())}
        return reply

    def _delete_hosted(self, kind, request):
        found, name = self._named(kind, request), request[kind.name_field]
        if kind is not ENDPOINT:
            self._forget(kind, name)
        elif found["EndpointStatus"] != "Deleting":
            self._require_status(found, "InService", "Failed")
            self._change(name, 0, {"EndpointStatus": "Deleting"})
            self._change(name, _SETTLING_SECONDS, None)
        return {}

    def _update_endpoint(self, EndpointName, **request):
        endpoint = self._named(ENDPOINT, {"EndpointName": EndpointName})
        self._require_status(endpoint, "InService")
        variants, start = self._start_fleet(EndpointName, request)
        if request["EndpointConfigName"] == endpoint["EndpointConfigName"]:
            raise invalid("Cannot update endpoint with the currently in use endpoint configuration.")
        self._named(ENDPOINT_CONFIG, endpoint)
        self.refuse_changing_scaled(endpoint, request["EndpointConfigName"])
        before = {variant["VariantName"]: variant for variant in endpoint["ProductionVariants"]}
        if _instances(before.values()) and not _instances(variants):
            raise invalid("Cannot update an endpoint with instances to a serverless one.")
        if "DeploymentConfig" in request and before.keys() != {each["VariantName"] for each in variants}:
            raise invalid("A deployment config needs the same variant names.")
        if request.get("RetainAllVariantProperties"):
            # Only the counts are retained here, which is right unless a variant's weight has been changed.
            weights = {name: each.get("CurrentWeight") for name, each in before.items()}
            is_reweighed = any(
                weights.get(each["VariantName"]) not in (None, each.get("CurrentWeight")) for each in variants
            )
            assert request.get(_EXCLUDED) == [{"VariantPropertyType": "DesiredWeight"}] or not is_reweighed
            variants = [
                each | _sized(before.get(each["VariantName"], {}).get("DesiredInstanceCount"))
                for each in variants
            ]
        self._check_room(variants)
        endpoint.pop("FailureReason", None)
        live = {"EndpointConfigName": request["EndpointConfigName"], "ProductionVariants": variants}
        undone = {"EndpointStatus": "RollingBack", "FailureReason": start.failure}
        self._change(EndpointName, 0, {"EndpointStatus": "Updating", _PENDING: live})
        self._change(EndpointName, start.seconds, (undone if start.failure else live) | {_PENDING: None})
        self._change(EndpointName, start.seconds + _SETTLING_SECONDS, {"EndpointStatus": "InService"})
        return {"EndpointArn": endpoint["EndpointArn"]}

    def _update_endpoint_weights_and_capacities(self, DesiredWeightsAndCapacities, **request):
        endpoint = self._named(ENDPOINT, request)
        self._require_status(endpoint, "InService")
        variants = {each["VariantName"]: each for each in endpoint["ProductionVariants"]}
        for change in DesiredWeightsAndCapacities:
            variants[change["VariantName"]] |= _sized(change.get("DesiredInstanceCount"))
            if "DesiredWeight" in change:
                variants[change["VariantName"]] |= _weighted(change["DesiredWeight"])
        self._change(request["EndpointName"], 0, {"EndpointStatus": "Updating"})
        self._change(request["EndpointName"], _SETTLING_SECONDS, {"EndpointStatus": "InService"})
        return {}

    def _check_room(self, variants):
        """Every instance is taken to be of one type."""
        fleets = [
            fleet["ProductionVariants"]
            for each in self.hosted(ENDPOINT).values()
            for fleet in (each, each.get(_PENDING))
            if fleet and each["EndpointStatus"] != "Failed"
        ]
        in_use, asked = sum(map(_instances, fleets)), _instances(variants)
        if self.endpoint_quota is not None and in_use + asked > self.endpoint_quota:
            raise over_quota(
                f"{DEFAULT_INSTANCE_TYPE} for endpoint usage", self.endpoint_quota, in_use, asked
            )

    def _require_status(self, endpoint, *allowed):
        if endpoint["EndpointStatus"] not in allowed:
            state = "failed" if endpoint["EndpointStatus"] == "Failed" else "in-progress"
            raise invalid(f'Cannot update {state} endpoint "{endpoint["EndpointArn"]}".')

    def _start_fleet(self, name, request):
        """The variants of the config that the request names, and how their servers' start goes."""
        variants = self._named(ENDPOINT_CONFIG, request, self.config_lag)["ProductionVariants"]
        starts = [self.serve(self._named(MODEL, variant)) for variant in variants if "ModelName" in variant]
        start = max(starts or [self.provision(variants)], key=lambda each: (bool(each.failure), each.seconds))
        if start.lines:
            self.endpoint_logs[f"/aws/sagemaker/Endpoints/{name}"] = (self.clock.now(), start.lines)
        return [
            {"VariantName": variant["VariantName"]}
            | _sized(variant.get("InitialInstanceCount"))
            | _weighted(variant.get("InitialVariantWeight", 1.0))
            for variant in variants
        ], start


def _instances(variants):
    return sum(variant.get("DesiredInstanceCount", 0) for variant in variants)


def _sized(count):
    return {"CurrentInstanceCount": count, "DesiredInstanceCount": count} if count else {}


def _weighted(weight):
    return {"CurrentWeight": weight, "DesiredWeight": weight}
