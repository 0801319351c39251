"""Application Auto Scaling, and the alarms of its step policies."""

import itertools

from kfp_sagemaker.aws.instance_choices import variant_types
from kfp_sagemaker.aws.resources.components import NAME, STATUS, base_of
from kfp_sagemaker.aws.resources.kinds import ENDPOINT, ENDPOINT_CONFIG, INFERENCE_COMPONENT
from support.simulated.replies import error, invalid

_ids = itertools.count()


class AutoScaling:
    """A part of `World`. `targets` holds each target with its `policies` and `actions`, by resource id."""

    def refuse_changing_scaled(self, endpoint, config_name):
        def types(name):
            variants = self.hosted(ENDPOINT_CONFIG)[name]["ProductionVariants"]
            return {each["VariantName"]: tuple(variant_types(each)) for each in variants}

        for variant, _ in types(endpoint["EndpointConfigName"]).items() - types(config_name).items():
            if f"endpoint/{endpoint['EndpointName']}/variant/{variant}" in self.targets:
                raise invalid("The variant(s) must be deregistered as scalable targets.")

    def _target(self, request):
        if request["ResourceId"] not in self.targets:
            raise error("ObjectNotFoundException")
        return self.targets[request["ResourceId"]]

    def _register_scalable_target(self, **request):
        kind, name, *rest = request["ResourceId"].split("/")
        if kind == "endpoint":
            endpoint = self._named(ENDPOINT, {"EndpointName": name})
            status, is_scalable = endpoint["EndpointStatus"], rest[1] in str(endpoint["ProductionVariants"])
        else:
            component = self._named(INFERENCE_COMPONENT, {NAME: name})
            status, is_scalable = component[STATUS], not base_of(component)
        if status != "InService" or not is_scalable:
            raise invalid("The status should be InService.")
        self.targets.setdefault(request["ResourceId"], {"policies": {}, "actions": {}})["target"] = request
        return {}

    def _deregister_scalable_target(self, **request):
        self._target(request)
        del self.targets[request["ResourceId"]]
        return {}

    def _describe_scalable_targets(self, **_):
        return {"ScalableTargets": [dict(each["target"]) for each in self.targets.values()]}

    def _put_scaling_policy(self, **request):
        policies, name = self._target(request)["policies"], request["PolicyName"]
        new = f"arn:policy:{next(_ids)}:resource/sagemaker/{request['ResourceId']}:policyName/{name}"
        policies[name] = request | {"PolicyARN": policies.get(name, {}).get("PolicyARN", new)}
        return {"PolicyARN": policies[name]["PolicyARN"]}

    def _delete_scaling_policy(self, **request):
        if not self._target(request)["policies"].pop(request["PolicyName"], None):
            raise error("ObjectNotFoundException")
        return {}

    def _describe_scaling_policies(self, ResourceId, **_):
        def alarms(arn):
            acting = (name for name, each in self.alarms.items() if arn in each.get("AlarmActions", []))
            return [{"AlarmName": name} for name in acting]

        policies = self.targets.get(ResourceId, {}).get("policies", {}).values()
        return {"ScalingPolicies": [each | {"Alarms": alarms(each["PolicyARN"])} for each in policies]}

    def _put_scheduled_action(self, **request):
        self._target(request)["actions"][request["ScheduledActionName"]] = request
        return {}

    def _describe_scheduled_actions(self, ResourceId, **_):
        return {"ScheduledActions": list(self.targets.get(ResourceId, {}).get("actions", {}).values())}

    def _put_metric_alarm(self, **request):
        self.alarms[request["AlarmName"]] = request
        return {}

    def _describe_alarms(self, AlarmNames):
        return {"MetricAlarms": [dict(self.alarms[name]) for name in AlarmNames if name in self.alarms]}

    def _delete_alarms(self, AlarmNames):
        for name in AlarmNames:
            self.alarms.pop(name, None)
        return {}
