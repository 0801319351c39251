"""What a step can learn of its own pod."""

import pytest

from kfp_sagemaker.core.errors import KubernetesError
from kfp_sagemaker.core.own_pod import own_pod
from support.kubernetes_api import in_a_pod

POD = {"metadata": {"name": "step"}}


@pytest.fixture
def api(tmp_path, monkeypatch):
    with in_a_pod(tmp_path, monkeypatch, POD) as api:
        yield api


def test_there_is_none_outside_kfp(monkeypatch):
    monkeypatch.delenv("KFP_POD_NAME", raising=False)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    assert own_pod() is None


def test_it_reads_its_own_pod(api):
    assert own_pod().read() == POD
    assert api.paths == ["/api/v1/namespaces/team/pods/step"]


def test_a_watch_yields_each_change(api):
    watch = own_pod().watch()
    assert next(watch) == POD
    api.change(changed := POD | {"status": {"phase": "Failed"}})
    assert next(watch) == changed


def test_a_refusal_carries_its_status(api):
    api.refusal = 403
    with pytest.raises(KubernetesError) as caught:
        own_pod().read()
    assert caught.value.status == 403


def test_a_pod_without_a_token_cannot_ask(api, tmp_path):
    (tmp_path / "token").unlink()
    with pytest.raises(KubernetesError, match="cannot be asked"):
        own_pod().read()
