"""A model that exists never comes out as "no model", and keeps the metrics that were stored for it."""

import json
from datetime import timedelta

import pytest

from kfp_sagemaker.aws.resources.kinds import ENDPOINT, ENDPOINT_CONFIG, MODEL
from kfp_sagemaker.aws.resources.served_models import tagged_model
from kfp_sagemaker.core.errors import Error, InputError, ServiceError
from kfp_sagemaker.core.misspellings import is_misspelling
from kfp_sagemaker.metrics.stored import metrics_in, statistics_file
from support.service import ROLE
from support.simulated import World, at_call
from support.steps import request, run

FILES = "s3://b/live/model.tar.gz"
ONE, TWO = ({"Image": name, "ModelDataUrl": f"s3://b/{name}.tar.gz"} for name in ("one", "two"))


class Account(World):
    def call(self, operation, **request):
        return self.connect().call("sagemaker", operation, **request)

    def serving(self, *models, weights=(1, 1)):
        """Makes the endpoint `churn`, with one variant for each model."""
        variants = []
        for index, model in enumerate(models):
            self.call("CreateModel", ModelName=f"m{index}", **model)
            variant = {"VariantName": f"v{index}", "ModelName": f"m{index}", "InitialInstanceCount": 1}
            variants.append(variant | {"InitialVariantWeight": weights[index]})
        self.call("CreateEndpointConfig", EndpointConfigName="c", ProductionVariants=variants)
        self.call("CreateEndpoint", EndpointName="churn", EndpointConfigName="c")
        self.clock.sleep(3600)
        return self

    def live(self, **inputs):
        return run("get_model", self.connect(), **{"endpoint_name": "churn"} | inputs)

    def register(self, **inputs):
        version = {"group": "churn", "image": "i", "approval_status": "Approved", "staging_path": "s3://b/s"}
        return run("register_model", self.connect(), **version | inputs)["model_package_arn"]


def one_model(container=None):
    return Account().serving({"PrimaryContainer": container or {"Image": "i", "ModelDataUrl": FILES}})


@pytest.mark.parametrize(
    "status", ["InService", "Creating", "Updating", "RollingBack", "OutOfService", "UpdateRollbackFailed"]
)
def test_an_endpoint_has_its_model_in_any_state(status):
    account = one_model()
    account.hosted(ENDPOINT)["churn"]["EndpointStatus"] = status
    found = account.live()
    assert (found["found"], found["model_artifact_url"], found["metrics"]) == (True, FILES, {"unscored": 1})
    with pytest.raises(ServiceError, match="exists, but has no metrics"):
        run("gate", metrics={"auc": 0.01}, baseline=found["metrics"], metric_name="auc", better="higher")


def test_a_failed_endpoint_fails_the_step_and_a_deleted_one_is_no_model():
    account = one_model()
    account.hosted(ENDPOINT)["churn"]["EndpointStatus"] = "Failed"
    with pytest.raises(ServiceError, match="has failed, and serves no model"):
        account.live()
    account.call("DeleteEndpoint", EndpointName="churn")
    assert account.live().items() >= {"found": False, "model_artifact_url": "", "metrics": {}}.items()


@pytest.mark.parametrize("inputs", [{"endpoint_name": "churn"}, {"group": "churn"}, {"group": "chrun"}])
def test_no_denied_call_turns_a_model_into_none(inputs):
    for number in range(1, 10):
        account = one_model()
        account.register(metrics={"auc": 0.9})
        account.fault = at_call(number, "denied")
        try:
            found = run("get_model", account.connect(), **inputs)
        except Error:
            continue
        assert all(found[name] for name in ("found", "metrics", "model_artifact_url"))


@pytest.mark.parametrize(
    ("inputs", "expected"),
    [
        ({"group": "chrun"}, "Did you mean 'churn'.*similar-name"),
        ({"endpoint_name": "churm"}, "Did you mean 'churn'"),
        ({"group": "churn", "version": 2}, "no usable version 2"),
        ({"group": "arn:aws:sagemaker:us-east-1:123456789012:model-package-group/fraud"}, "does not exist"),
        ({"endpoint_name": "churn", "variant_name": "other"}, "no variant 'other'"),
        ({"endpoint_name": "churn", "container": 2}, "has only 1"),
    ],
)
def test_a_wrong_name_is_no_first_night(inputs, expected):
    (account := one_model()).register()
    with pytest.raises(InputError, match=expected):
        run("get_model", account.connect(), **inputs)


@pytest.mark.parametrize(
    "inputs", [{"group": "fraud"}, {"group": "churn"}, {"group": "chrun", "skip_checks": "similar-name"}]
)
def test_a_new_group_and_one_with_no_approved_version_have_no_model(inputs):
    (account := Account()).register(approval_status="Rejected")
    assert run("get_model", account.connect(), **inputs)["metrics"] == {}


@pytest.mark.parametrize("typed", ["Churn-EU", "churneu", "chrn-eu", "churnn-eu", "hcurn-eu", "chirn-eu"])
def test_a_slip_is_a_misspelling(typed):
    assert is_misspelling(typed, "churn-eu")


@pytest.mark.parametrize(
    "names",
    [("churn-eu", "churn-us"), ("m-v1", "m-v2"), ("m-a", "m-b"), ("churn", "churn2"), ("a-1-2", "a-12")],
)
def test_a_sibling_is_no_misspelling(names):
    assert not is_misspelling(*names)


def test_the_variant_with_the_most_traffic_is_taken_and_a_tie_needs_a_name():
    models = [{"PrimaryContainer": ONE}, {"PrimaryContainer": TWO}]
    assert Account().serving(*models, weights=(1, 9)).live()["image"] == "two"
    tied = Account().serving(*models)
    with pytest.raises(InputError, match="variant_name: v0 and v1"):
        tied.live()
    assert tied.live(variant_name="v1")["image"] == "two"


@pytest.mark.parametrize(
    ("containers", "inputs", "uri"),
    [
        ([{"Image": "tokenizer"}, TWO], {}, TWO["ModelDataUrl"]),
        ([ONE, TWO], {}, "several-artifacts"),
        ([ONE, TWO], {"container": 2}, TWO["ModelDataUrl"]),
        ([ONE | {"Mode": "MultiModel"}], {}, "several-artifacts"),
        ([{"Image": "i", "ModelDataSource": {"S3DataSource": {"S3Uri": "s3://b/f/"}}}], {}, "s3://b/f/"),
        ([{"Image": "weights-inside"}], {}, "no-artifact"),
    ],
)
def test_the_uri_of_a_model_that_exists_is_never_blank(containers, inputs, uri):
    assert Account().serving({"Containers": containers}).live(**inputs)["model_artifact_url"] == uri


def test_a_model_that_is_only_an_image_can_be_made_again():
    found = one_model({"Image": "i"}).live()
    sent = request("model", role=ROLE, image=found["image"], model_artifact_url=found["model_artifact_url"])
    assert sent["PrimaryContainer"] == {"Image": "i"}


def test_files_that_were_overwritten_are_not_what_the_endpoint_serves():
    account = one_model()
    account.objects["b", "live/model.tar.gz.bak"] = b"beside"
    assert account.live()["model_artifact_url"] == FILES
    account.objects["b", "live/model.tar.gz"] = b"tonight's"
    assert account.live()["model_artifact_url"] == "overwritten-artifact"


@pytest.mark.parametrize(("kind", "name"), [(MODEL, "m0"), (ENDPOINT_CONFIG, "c")])
def test_a_part_that_was_created_again_or_deleted_fails_the_step(kind, name):
    account = one_model()
    account.hosted(kind)[name]["CreationTime"] += timedelta(minutes=30)
    with pytest.raises(ServiceError, match="was deleted or created again"):
        account.live()
    del account.hosted(kind)[name]
    with pytest.raises(ServiceError, match="was deleted or created again"):
        account.live()


def test_a_model_made_from_a_versions_containers_has_that_version_and_its_own_files():
    arn = (account := Account()).register(metrics={"auc": 0.9})
    found = account.serving(tagged_model({"PrimaryContainer": ONE}, "release", "run", arn)).live()
    assert (found["model_package_arn"], found["metrics"]) == (arn, {"auc": 0.9})
    assert found["model_artifact_url"] == ONE["ModelDataUrl"]


def test_a_metric_of_any_name_comes_back():
    names = ("version", "value", "Value", "item_count", "standard_deviation", "dataset", "metrics", "a:b")
    for metrics in [dict.fromkeys([*names, "confusion_matrix"], 0.5), *({name: 0} for name in names)]:
        assert metrics_in(json.loads(statistics_file(metrics))) == metrics


MONITOR = {
    "version": 0.0,
    "dataset": {"item_count": 200, "evaluation_time": "2026-01-01T00:00:00Z"},
    "binary_classification_metrics": {
        "confusion_matrix": {"0": {"0": 1, "1": 2}},
        "auc": {"value": 0.9, "standard_deviation": 0.1},
        "receiver_operating_characteristic_curve": {"false_positive_rates": [0, 1]},
    },
}


@pytest.mark.parametrize(
    ("report", "metrics"),
    [
        (MONITOR, {"auc": 0.9}),
        ({"regression_metrics": {"mse": {"value": " 4e-1"}, "r2": {"value": "NaN"}}}, {"mse": 0.4}),
        ({"auc": "0.9", "model": "xgb", "is_good": True, "huge": 10**400}, {"auc": 0.9}),
        ({"report": {"results": {"auc": 0.9, "f1": 0.8}}}, {"auc": 0.9, "f1": 0.8}),
        ({"train": {"auc": 0.99}, "test": {"auc": 0.7}}, {"train:auc": 0.99, "test:auc": 0.7}),
        ({"metrics": {"train": {"auc": {"value": 0.99}}}}, {"train:auc": 0.99}),
        ({"auc": 0.7, "train_metrics": {"auc": 0.99}}, {"auc": 0.7, "train_metrics:auc": 0.99}),
        ({"may": {"auc": 0.99}, "june": {"auc": None}}, {"may:auc": 0.99}),
        ({"auc": 0.7, "metrics": {"auc": 0.9}}, {"auc": 0.7, "metrics:auc": 0.9}),
        ([{"MetricName": "validation:auc", "Value": 0.7}], {"validation:auc": 0.7}),
        ({"metrics": [{"name": "auc", "value": 0.7, "split": "test"}]}, {"test:auc": 0.7}),
        ([{"name": "auc", "value": 0.7}, {"name": "auc", "value": 0.9}], {}),
        ("text", {}),
    ],
)
def test_reports_of_other_tools(report, metrics):
    assert metrics_in(report) == metrics


@pytest.mark.parametrize(("overrides", "image"), [(("m1", ""), "one"), (("m1", "m1"), "two")])
def test_a_variants_own_model_counts_only_if_a_pool_serves_it(overrides, image):
    account = Account().serving({"PrimaryContainer": ONE}, {"PrimaryContainer": TWO}, weights=(1, 0))
    pools = [{"Priority": place, "ModelNameOverride": name} for place, name in enumerate(overrides, 1)]
    account.hosted(ENDPOINT_CONFIG)["c"]["ProductionVariants"][0]["InstancePools"] = pools
    assert account.live()["image"] == image
