"""The rules for lists of instance types, training plans, model data and inference components."""

import copy

import pytest

from kfp_sagemaker.aws.validation.component_rules import batch_violations, placement_violations
from kfp_sagemaker.aws.validation.rules import request_violations
from support.service import ROLE
from support.wrong_values import WRONG_VALUES, places

CPU, GPU, LARGE_GPU = "ml.m5.xlarge", "ml.g5.xlarge", "ml.g5.12xlarge"
PLAN = "arn:aws:sagemaker:us-east-1:123456789012:training-plan/mine"
XGBOOST = "683313688378.dkr.ecr.us-east-1.amazonaws.com/sagemaker-xgboost:1.7-1"
SEQ2SEQ = "811284229777.dkr.ecr.us-east-1.amazonaws.com/seq2seq:1"
MEMORY = {"MinMemoryRequiredInMb": 1024}
BASE = {"ModelName": "m", "ComputeResourceRequirements": MEMORY}
ADAPTER = {"BaseInferenceComponentName": "base", "Container": {"ArtifactUrl": "s3://b/a.tar.gz"}}
FOLDER = {"S3Uri": "s3://b/m/", "S3DataType": "S3Prefix", "CompressionType": "None"}
PREFIXES = {"PrefixAwareRoutingConfig": {"PrefixLength": 1024, "ConcurrencyThreshold": 4}}
SCALING = {"ManagedInstanceScaling": {"Status": "ENABLED", "MinInstanceCount": 0, "MaxInstanceCount": 2}}
PARTITION = {"AcceleratorPartitionType": "mig-3g.40gb"}


def typed(*types, **fields):
    return [{"InstanceType": each} | fields for each in types]


def definition(image, **fields):
    source = {"S3DataSource": {"S3Uri": "s3://b/a.libsvm", "S3DataType": "S3Prefix"}}
    return fields | {
        "AlgorithmSpecification": {"TrainingImage": image, "TrainingInputMode": "File"},
        "InputDataConfig": [{"ChannelName": "train", "DataSource": source}],
        "OutputDataConfig": {"S3OutputPath": "s3://b/o"},
        "StoppingCondition": {"MaxRuntimeInSeconds": 600},
        "RoleArn": ROLE,
    }


def training(preferences, image="image", parameters=None, **fields):
    resources = {"InstancePreferences": preferences, "InstanceCount": 1, "VolumeSizeInGB": 30} | fields
    job = definition(image, TrainingJobName="j", ResourceConfig=resources, HyperParameters=parameters)
    return "CreateTrainingJob", job


def processing(preferences, **fields):
    cluster = {"InstancePreferences": preferences, "InstanceCount": 1, "VolumeSizeInGB": 30} | fields
    job = {"ProcessingJobName": "j", "RoleArn": ROLE, "AppSpecification": {"ImageUri": "image"}}
    return "CreateProcessingJob", job | {"ProcessingResources": {"ClusterConfig": cluster}}


def tuning(*types, count=1, size=30, **fields):
    resources = {"InstanceConfigs": typed(*types, InstanceCount=count, VolumeSizeInGB=size)} | fields
    settings = {
        "Strategy": "Random",
        "HyperParameterTuningJobObjective": {"Type": "Maximize", "MetricName": "validation:bleu"},
        "ResourceLimits": {"MaxNumberOfTrainingJobs": 2, "MaxParallelTrainingJobs": 1},
        "ParameterRanges": {"ContinuousParameterRanges": [{"Name": "a", "MinValue": "1", "MaxValue": "2"}]},
    }
    return "CreateHyperParameterTuningJob", {
        "HyperParameterTuningJobName": "j",
        "HyperParameterTuningJobConfig": settings,
        "TrainingJobDefinition": definition(SEQ2SEQ, HyperParameterTuningResourceConfig=resources),
    }


def pooled(*types, **fields):
    pools = [{"InstanceType": each, "Priority": place} for place, each in enumerate(types, start=1)]
    return {"VariantName": "v", "ModelName": "m", "InitialInstanceCount": 1, "InstancePools": pools} | fields


def config(*variants, **fields):
    return "CreateEndpointConfig", {"EndpointConfigName": "c", "ProductionVariants": list(variants)} | fields


def reserved(plan, name="v"):
    return pooled(GPU, VariantName=name, CapacityReservationConfig={"MlReservationArn": plan})


def model(**container):
    request = {"ModelName": "m", "ExecutionRoleArn": ROLE}
    return "CreateModel", request | {"PrimaryContainer": {"Image": "image"} | container}


def component(specification=BASE, **fields):
    request = {"InferenceComponentName": "c", "EndpointName": "e", "Specification": specification}
    return "CreateInferenceComponent", request | {
        "VariantName": "v",
        "RuntimeConfig": {"CopyCount": 1},
    } | fields


def needing(**resources):
    return component(BASE | {"ComputeResourceRequirements": MEMORY | resources})


def adapter(request=None, **fields):
    return component(ADAPTER | fields, **{"VariantName": None, "RuntimeConfig": None} | (request or {}))


def update(**fields):
    return "UpdateInferenceComponent", {"InferenceComponentName": "c"} | fields


def rolling(kind, value, copies=None, **fields):
    policy = {"MaximumBatchSize": {"Type": kind, "Value": value}, "WaitIntervalInSeconds": 600} | fields
    return update(
        DeploymentConfig={"RollingUpdatePolicy": policy}, RuntimeConfig=copies and {"CopyCount": copies}
    )


CASES = [
    (training(typed(GPU, CPU)), ""),
    (training(typed(GPU, LARGE_GPU), VolumeSizeInGB=None), ""),
    (training(typed(GPU, CPU), VolumeSizeInGB=None), "volume-required"),
    (training(typed(LARGE_GPU, GPU), VolumeSizeInGB=500), "volume-size"),
    (training(typed(CPU, GPU), VolumeKmsKeyId="alias/a"), "volume-key"),
    (training(typed(GPU, CPU), SEQ2SEQ), "built-in-instances"),
    (training(typed(GPU, InstanceCount=2), SEQ2SEQ, InstanceCount=None), "built-in-instances"),
    (
        training(typed(GPU, CPU), XGBOOST, {"num_round": "1", "tree_method": "gpu_hist"}),
        "xgboost-hyperparameter",
    ),
    (training(typed(GPU, TrainingPlanArns=[PLAN])), ""),
    (training(typed(GPU), TrainingPlanArn=PLAN), ""),
    (training(typed(GPU, TrainingPlanArns=[PLAN]), TrainingPlanArn=PLAN), "training-plan"),
    (training(typed(GPU, TrainingPlanArns=[PLAN.replace("east", "west")])), "training-plan"),
    (processing(typed(CPU, GPU)), ""),
    (processing(typed(CPU, CPU)), "instance-preferences"),
    (processing(typed(CPU), InstanceType=CPU), "instance-fields"),
    (processing(typed(CPU, GPU), VolumeSizeInGB=500), "volume-size"),
    (tuning(GPU, LARGE_GPU), ""),
    (tuning(GPU, CPU), "built-in-instances"),
    (tuning(GPU, count=2), "built-in-instances"),
    (tuning(GPU, count=0), "instances-required"),
    (tuning(LARGE_GPU, GPU, size=500), "volume-size"),
    (tuning(GPU, VolumeSizeInGB=30), "instance-fields"),
    (config(pooled(GPU, CPU)), ""),
    (config(pooled(GPU, CPU, InstanceType=CPU)), "variant-instances"),
    (config(pooled(GPU, CPU, InitialInstanceCount=None)), "variant-instances"),
    (config(pooled(CPU, GPU, LARGE_GPU, VolumeSizeInGB=50)), "variant-volume"),
    (config(pooled(CPU, GPU), KmsKeyId="alias/a"), "endpoint-key"),
    (config(pooled(GPU, GPU)), "repeated-pool"),
    (config(pooled(CPU, "ml.m6g.large")), "mixed-processors"),
    (config(pooled(GPU, "ml.inf2.xlarge")), "mixed-processors"),
    (training(typed(GPU, "ml.trn1.2xlarge")), "mixed-processors"),
    (config(pooled("ml.c7g.large", "ml.m6gd.large")), ""),
    (config(pooled(InstancePools=typed(GPU, CPU, Priority=1))), "repeated-pool"),
    (config(pooled(GPU, ModelName=None, **SCALING), ExecutionRoleArn=ROLE, EnableNetworkIsolation=True), ""),
    (config(pooled(GPU, ModelName=None)), "variant-model"),
    (config(pooled(GPU, **SCALING)), "instance-scaling"),
    (config(pooled(GPU, ManagedInstanceScaling={"Status": "DISABLED"})), ""),
    (config(pooled(GPU, RoutingConfig={"RoutingStrategy": "PREFIX_AWARE"} | PREFIXES)), ""),
    (config(pooled(GPU, RoutingConfig={"RoutingStrategy": "PREFIX_AWARE"})), "variant-routing"),
    (config(pooled(GPU, RoutingConfig={"RoutingStrategy": "RANDOM"} | PREFIXES)), "variant-routing"),
    (config(reserved(PLAN), reserved(PLAN, "w")), ""),
    (config(reserved(PLAN), reserved(f"{PLAN}-2", "w")), "training-plan"),
    (model(ModelDataSource={"S3DataSource": FOLDER}), ""),
    (model(ModelDataSource={"S3DataSource": FOLDER}, Mode="MultiModel"), "model-data"),
    (model(ModelDataUrl="s3://b/m/", Mode="MultiModel"), ""),
    (model(ModelDataUrl="s3://b/m.tar.gz", Mode="MultiModel"), "model-data"),
    (model(Mode="MultiModel"), "model-data"),
    (model(AdditionalModelDataSources=[{"ChannelName": "a", "S3DataSource": FOLDER}] * 2), "duplicate-name"),
    (
        model(
            AdditionalModelDataSources=[{"ChannelName": "a", "S3DataSource": FOLDER | {"S3Uri": "s3://b/m"}}]
        ),
        "model-data",
    ),
    (component(), ""),
    (component(None), "component-specification"),
    (component(None, Specifications=typed(GPU, CPU, **BASE)), ""),
    (component(None, Specifications=[BASE]), ""),
    (component(None, Specifications=[BASE, *typed(GPU, **BASE)]), "component-specification"),
    (component(None, Specifications=typed(GPU, GPU, **BASE)), "component-specification"),
    (component(Specifications=[BASE]), "component-specification"),
    (component(BASE | {"ModelName": None}), "component-specification"),
    (component(VariantName=None), "component-specification"),
    (component(RuntimeConfig=None), "component-specification"),
    (component(RuntimeConfig={"CopyCount": 0}), "component-no-copies"),
    (component({"ModelName": "m"}), "component-resources"),
    (needing(MaxMemoryRequiredInMb=1024), ""),
    (needing(MaxMemoryRequiredInMb=512), "component-resources"),
    (needing(NumberOfAcceleratorDevicesRequired=2, **PARTITION), "component-resources"),
    (component(BASE | {"Container": {"Image": "ghcr.io/a/b"}}), "image-registry"),
    (component(BASE | {"Container": {"Image": XGBOOST.replace("east", "west")}}), "image-region"),
    (component(BASE | {"Container": {"Image": "image", "ArtifactUrl": "s3://b/m/"}}), "model-data"),
    (adapter(), ""),
    (adapter(Container={"ArtifactUrl": "s3://b/a/"}), ""),
    (adapter(Container=None), "adapter-fields"),
    (adapter(BaseInferenceComponentName="c"), "adapter-fields"),
    (adapter(ComputeResourceRequirements=MEMORY), "adapter-fields"),
    (adapter({"RuntimeConfig": {"CopyCount": 1}}), "adapter-extras"),
    (update(Specification={"Container": {"ArtifactUrl": "s3://b/a/"}}), ""),
    (update(RuntimeConfig={"CopyCount": 0}), ""),
    (update(Specification=BASE, Specifications=[BASE]), "component-specification"),
    (rolling("CAPACITY_PERCENT", 50), ""),
    (rolling("CAPACITY_PERCENT", 51), "rollout-step"),
    (rolling("CAPACITY_PERCENT", 4), "rollout-step"),
    (rolling("COPY_COUNT", 1, MaximumExecutionTimeoutInSeconds=600), "rollout-timeout"),
    (
        (
            "UpdateInferenceComponentRuntimeConfig",
            {"InferenceComponentName": "c", "DesiredRuntimeConfig": {"CopyCount": -1}},
        ),
        "api-limit",
    ),
]


def rules_of(violations):
    return " ".join(violation.rule or violation.kind for violation in violations)


@pytest.mark.parametrize(("call", "rule"), CASES)
def test_a_request_breaks_just_this_rule(call, rule):
    assert rules_of(request_violations(*call, "us-east-1")) == rule


def test_a_stream_takes_a_component_but_no_target_model():
    call = {"EndpointName": "e", "Body": b"{}", "InferenceComponentName": "c"}
    for request, found in ((call, ""), (call | {"TargetModel": "a.tar.gz"}, "unknown")):
        operation = "InvokeEndpointWithResponseStream"
        assert rules_of(request_violations(operation, request, service="sagemaker-runtime")) == found


@pytest.mark.parametrize(
    ("call", "variant", "rule"),
    [
        (component(), {}, ""),
        (adapter(), {}, ""),
        (component(), {"ModelName": "m"}, "component-endpoint"),
        (adapter(), {"ModelName": "m"}, "component-endpoint"),
        (component(VariantName="w"), {}, "component-endpoint"),
        (component(None, Specifications=typed(GPU, CPU, **BASE)), {}, "component-instance-type"),
        (needing(**PARTITION), {}, "component-resources"),
        (component(), {"AcceleratorPartitionLayouts": [{"Partitions": []}]}, "component-resources"),
    ],
)
def test_a_component_is_held_to_its_variant(call, variant, rule):
    _, served = config(pooled(GPU, LARGE_GPU, ModelName=None) | variant)
    assert rules_of(placement_violations(call[1], served)) == rule


@pytest.mark.parametrize(
    ("batch", "live", "asked", "rule"),
    [
        (1, 2, None, ""),
        (2, 2, 4, ""),
        (2, 3, None, "rollout-step"),
        (1, 30, None, "rollout-step"),
        (1, 1, None, "rollout-fleet"),
        (1, 0, None, "rollout-fleet"),
    ],
)
def test_a_batch_of_copies_is_held_to_the_old_count_or_the_new(batch, live, asked, rule):
    assert rules_of(batch_violations(rolling("COPY_COUNT", batch, asked)[1], live)) == rule


@pytest.mark.slow
def test_no_wrong_value_anywhere_breaks_a_rule():
    tried = set()
    for (operation, request), _ in CASES:
        broken = copy.deepcopy(request)
        for path, holder, key in places(broken):
            if (operation, path) not in tried:
                tried.add((operation, path))
                right = holder[key]
                for holder[key] in WRONG_VALUES:
                    assert all(each.message for each in request_violations(operation, broken, "us-east-1"))
                holder[key] = right
    assert len(tried) > 200
