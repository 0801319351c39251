"""An inference component and its adapter, from pods on the stock image."""

from kfp import dsl

from kfp_sagemaker import components
from kfp_sagemaker.authoring import clean_up
from support.cluster_scenes import assert_nothing_is_hosted
from support.local import archive
from support.local_hosting import RUNS_PROGRAM

ENDPOINT = f"chat-{dsl.PIPELINE_JOB_ID_PLACEHOLDER}"


def test_an_adapter_streams_its_reply_and_is_cleaned_up(cluster, monkeypatch):
    monkeypatch.delenv("KFP_SAGEMAKER_IMAGE")
    folder = cluster.cloud.upload({"adapter.tar.gz": archive({"w": "tuned"})})
    model = cluster.cloud.model(**RUNS_PROGRAM)

    @dsl.pipeline
    def serve():
        base = components.deploy_inference_component(
            endpoint_name=ENDPOINT,
            name="base",
            model_name=model,
            autoscaling={"min": 0, "max": 2},
            staging_path=folder,
        )
        adapter = components.deploy_adapter(
            name="task", base=base.outputs["name"], adapter_url=f"{folder}/adapter.tar.gz"
        )
        components.invoke(
            endpoint_name=ENDPOINT,
            inference_component=adapter.outputs["name"],
            body="do [send(word.encode()) for word in ('it is ', *adapters.values())]",
            stream=True,
            expect="it is tuned",
        )

    @dsl.pipeline
    def served():
        clean_up(serve(), components.delete_endpoint, endpoint_name=ENDPOINT)

    run = cluster.submit(served, {}, prepared=True)
    assert run.wait() == "SUCCEEDED"
    assert_nothing_is_hosted(run)
    assert not cluster.cloud.sagemaker.list_inference_components()["InferenceComponents"]
