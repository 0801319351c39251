"""The sample's shape. Its one run, and a gate that says no, are in docs/recipes/language-models.md."""

import pytest

from kfp_sagemaker.authoring.compiled.loading import load_spec
from support.service import REPOSITORY


@pytest.mark.slow
def test_nothing_is_served_unless_both_gates_pass():
    spec = load_spec(REPOSITORY / "pipelines" / "language_model.py")
    dag, conditions = spec.root.dag, []
    while branch := next((task for task in dag.tasks.values() if task.trigger_policy.condition), None):
        assert not any("deploy" in name or "serve" in name for name in dag.tasks)
        conditions.append(branch.trigger_policy.condition.partition("--")[2])
        dag = spec.components[branch.component_ref.name].dag
    assert conditions == [f"sagemaker-metric-gate{number}-passed'] == true" for number in ("", "-2")]
    assert set(dag.tasks) == {"serve-both", "sagemaker-delete-endpoint", "sagemaker-delete-endpoint-2"}
