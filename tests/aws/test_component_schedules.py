import pytest

from kfp_sagemaker.aws.resources.component_changes import ComponentChanger
from kfp_sagemaker.aws.resources.copy_scaling import CopyScaler
from kfp_sagemaker.operations.components.served_model import ServedModel
from support.component_schedules import COMPONENT_SCHEDULES, STEPS, fault_at_each_call


@pytest.mark.parametrize("scene", COMPONENT_SCHEDULES)
@pytest.mark.parametrize("seed", range(12))
def test_a_fault_schedule_ends_with_no_duplicate_no_orphan_and_no_false_success(scene, seed):
    assert COMPONENT_SCHEDULES[scene](seed)


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("fault", ["kill_after", "lost_reply"])
def test_a_step_ends_alike_after_a_fault_at_any_change(step, fault):
    assert fault_at_each_call(step, fault, only_changes=True) >= 3


@pytest.mark.parametrize(
    ("owner", "name", "broken", "finding"),
    [
        (ComponentChanger, "_require_updated", lambda *_: None, "a false success"),
        (ServedModel, "differences_from", lambda *_: ["images"], "a duplicate"),
        (CopyScaler, "remove", lambda *_: None, "an orphan"),
    ],
)
def test_the_schedules_notice_a_broken_life_cycle(monkeypatch, owner, name, broken, finding):
    monkeypatch.setattr(owner, name, broken)
    with pytest.raises(AssertionError, match=finding):
        for seed in range(1, 50, 3):
            COMPONENT_SCHEDULES["a base and an adapter"](seed)
