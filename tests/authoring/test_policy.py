"""What `policy` grants, and what it does not. The samples' tests hold it to the calls that steps make."""

import json

import pytest
from kfp import dsl

from kfp_sagemaker import components
from kfp_sagemaker.authoring.compiled.tasks import task_tree
from kfp_sagemaker.authoring.policy import execution_policy, step_policies
from kfp_sagemaker.core.values import as_text
from kfp_sagemaker.operations import NAMES, load_operation
from support.policies import allows
from support.service import ROLE
from support.steps import STUDY, TRAIN, requests

ARN = "arn:aws:sagemaker:eu-west-1:123456789012:"
DATA_KEY, DISK_KEY = (f"arn:aws:kms:eu-west-1:123456789012:key/{name}" for name in ("data", "disk"))
JOB = TRAIN | {"region": "eu-west-1"}


def tree(body):
    @dsl.pipeline
    def pipeline(raw: str):
        body(raw)

    return task_tree(pipeline.pipeline_spec)


@pytest.mark.parametrize("name", NAMES)
def test_an_operations_example_is_granted_each_call_of_its_dry_run(name):
    operation = load_operation(name)
    policy = step_policies(tree(lambda _: getattr(components, name)(**operation.usage.example)), {})[""]
    granted = {action for statement in policy["Statement"] for action in statement["Action"]}
    assert bool(granted) == (name != "gate")
    if "dry_run" in operation.input_fields:
        calls = requests(name, **{key: as_text(value) for key, value in operation.usage.example.items()})
        assert set(calls) <= {action.partition(":")[2] for action in granted}


@pytest.mark.parametrize(
    ("action", "resource", "allowed"),
    [
        ("sagemaker:CreateTrainingJob", f"{ARN}training-job/team-a-123", True),
        ("sagemaker:CreateTrainingJob", f"{ARN}training-job/team-b-123", False),
        ("sagemaker:CreateTrainingJob", f"{ARN.replace('eu-west', 'us-east')}training-job/team-a-1", False),
        ("sagemaker:CreateEndpoint", f"{ARN}endpoint/team-a", False),
        ("sagemaker:UpdateTrainingJob", f"{ARN}training-job/team-a-123", False),
        ("iam:PassRole", ROLE, True),
        ("iam:PassRole", f"{ROLE}-admin", False),
        ("s3:PutObject", "arn:aws:s3:::bucket/out/team-a-1/output/report.html", True),
        ("s3:PutObject", "arn:aws:s3:::bucket/out/team-a-1/output/model.tar.gz", False),
        ("s3:GetObject", "arn:aws:s3:::data/raw/a.csv", False),
    ],
)
def test_one_training_step(action, resource, allowed):
    root = tree(lambda raw: components.train(**JOB, name_prefix="Team-A", channels={"train": raw}))
    assert allows(step_policies(root, {"raw": "s3://data/raw"})[""], action, resource) is allowed


def test_a_registration_may_check_its_image_and_has_both_spellings_of_its_group():
    image = "210987654321.dkr.ecr.eu-west-1.amazonaws.com/team/serve:1"
    root = tree(lambda _: components.register_model(group="ChurnModels", image=image, region="eu-west-1"))
    policy, repository = step_policies(root, {})[""], "arn:aws:ecr:eu-west-1:210987654321:repository/team/"
    for action in ("ecr:BatchGetImage", "ecr:DescribeImages"):
        assert allows(policy, action, f"{repository}serve")
        assert not allows(policy, action, f"{repository}other")
    for group in ("ChurnModels", "churnmodels"):
        assert allows(policy, "sagemaker:DescribeModelPackage", f"{ARN}model-package/{group}/1")
        assert allows(policy, "sagemaker:CreateModelPackage", f"{ARN}model-package-group/{group}")


def test_keys_checkpoints_and_a_vpc_from_the_defaults():
    section = {"OutputDataConfig": {"KmsKeyId": DATA_KEY}, "ResourceConfig": {"VolumeKmsKeyId": DISK_KEY}}
    section["VpcConfig"] = {"SecurityGroupIds": ["sg-0123abcd"], "Subnets": ["subnet-0123abcd"]}
    inputs = JOB | {
        "defaults": {"SageMaker": {"TrainingJob": section}},
        "checkpoint_prefix": "s3://saved/points",
    }
    root = tree(lambda raw: components.search(**inputs, study=STUDY, channels={"train": raw}))
    steps, jobs = step_policies(root, {})[""], execution_policy(root, {"raw": "s3://data/raw"})
    for policy in (steps, jobs):
        assert allows(policy, "s3:PutObject", "arn:aws:s3:::saved/points/search-1/a")
        assert allows(policy, "kms:Decrypt", DATA_KEY)
        assert allows(policy, "kms:CreateGrant", DISK_KEY)
        assert not allows(policy, "kms:Decrypt", DISK_KEY)
    assert allows(jobs, "ec2:CreateNetworkInterface", "any")
    assert allows(jobs, "s3:GetObject", "arn:aws:s3:::data/raw/a.csv")
    assert not allows(jobs, "s3:PutObject", "arn:aws:s3:::data/raw/a.csv")
    assert "ec2:" not in json.dumps(steps)


def test_what_is_not_known_is_any_and_is_said_to_be(caplog):
    root = tree(lambda raw: components.download(uri=raw))
    assert allows(step_policies(root, {})[""], "s3:GetObject", "arn:aws:s3:::any/thing")
    assert "sagemaker-download: uri is not known" in caplog.text


def test_a_step_that_assumes_a_role_needs_only_that_of_its_pod():
    policies = step_policies(tree(lambda _: components.train(**JOB, assume_role=f"{ROLE}-steps")), {})
    assert policies[""]["Statement"] == [
        {"Effect": "Allow", "Action": ["sts:AssumeRole"], "Resource": [f"{ROLE}-steps"]}
    ]
    assert allows(policies[f"{ROLE}-steps"], "iam:PassRole", ROLE)


def test_the_inputs_that_a_study_brings_count():
    job = JOB | {"keep_alive_period": 60, "channels": {"train": "s3://data/raw"}}
    study = {"objective": {"metric": "loss", "direction": "minimize"}, "max_trials": 2}
    study |= {"space": {"x": {"type": "int", "low": 1, "high": 9}}, "job": job}
    del job["region"]
    root = tree(lambda _: components.search(study=study, region="eu-west-1"))
    policy = step_policies(root, {})[""]
    assert allows(policy, "sagemaker:UpdateTrainingJob", f"{ARN}training-job/search-1")
    assert allows(policy, "iam:PassRole", ROLE)
    assert allows(execution_policy(root, {}), "s3:GetObject", "arn:aws:s3:::data/raw/a.csv")
