import pytest

from kfp_sagemaker.aws.resources.capacity import Fallback
from support.capacity_schedules import CAPACITY_SCHEDULES


@pytest.mark.parametrize("scene", CAPACITY_SCHEDULES)
@pytest.mark.parametrize("seed", range(15))
def test_a_job_gets_the_first_free_type_with_no_duplicate_and_no_orphan(scene, seed):
    assert CAPACITY_SCHEDULES[scene](seed)


def test_the_schedules_notice_a_wrong_order(monkeypatch):
    monkeypatch.setattr(Fallback, "types", property(lambda fallback: list(fallback.volume_keys)[::-1]))
    with pytest.raises(AssertionError, match="a free type was skipped"):
        for seed in range(50):
            CAPACITY_SCHEDULES["a job on several types"](seed)
