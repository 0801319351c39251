"""Reading several instance types, and finding them again in requests and descriptions."""

import pytest

from kfp_sagemaker.aws import instance_choices
from kfp_sagemaker.core.errors import InputError

A, B = "ml.g6e.xlarge", "ml.g5.xlarge"


@pytest.mark.parametrize(
    ("text", "types"),
    [(A, [A]), (f" {A} , {B} ", [A, B]), (f"{B},{A},{B}", [B, A]), (f",{A},,", [A]), ("", [])],
)
def test_a_text_is_read_in_order_without_blanks_and_repeats(text, types):
    assert instance_choices.read_types(text) == types


def test_one_type_is_plain_and_several_are_pools():
    assert instance_choices.variant_fields([A]) == {"InstanceType": A}
    assert instance_choices.variant_fields([A, B]) == {
        "InstancePools": [{"InstanceType": A, "Priority": 1}, {"InstanceType": B, "Priority": 2}]
    }
    with pytest.raises(InputError, match="6 types, and the limit is 5"):
        instance_choices.variant_fields(list("abcdef"))


def test_a_variants_types_follow_their_priority_and_not_their_place():
    pools = [{"InstanceType": B, "Priority": 4}, {"InstanceType": A, "Priority": 2}]
    assert instance_choices.variant_types({"InstancePools": pools}) == [A, B]
    assert instance_choices.variant_types({"ServerlessConfig": {}}) == []


def test_a_job_with_a_list_has_a_type_only_once_aws_has_chosen():
    cluster = {"InstancePreferences": [{"InstanceType": A}, {"InstanceType": B}]}
    job = {"ProcessingResources": {"ClusterConfig": cluster}}
    assert (instance_choices.job_types(job), instance_choices.chosen_type(job)) == ([A, B], "")
    cluster["SelectedInstanceType"] = B
    assert instance_choices.chosen_type(job) == B
