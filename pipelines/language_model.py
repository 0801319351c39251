"""Fine-tunes a small language model for two tasks, and serves both adapters on one base. Needs the llm extra.

The model is Hugging Face's SmolLM2-135M-Instruct (Apache 2.0). One adapter learns to name the order number in
a customer's message, and the other the city.
"""

from pathlib import Path
from typing import NamedTuple

from kfp import dsl
from tune_train_deploy import BUCKET, REGION, ROLE

from kfp_sagemaker import components
from kfp_sagemaker.authoring import clean_up

CODE = {"framework": "pytorch", "framework_version": "2.10", "source_dir": Path(__file__).with_name("lora")}
FOLDER = "language-model"
GPUS = "ml.g5.xlarge,ml.g6.xlarge"
# Named after the run, so that the clean-up knows it. A component's name must be unique in the region too.
ENDPOINT = f"chat-{dsl.PIPELINE_JOB_ID_PLACEHOLDER}"
QUESTION = "I am in Helsinki and 4821 has not come."
CHAT = {
    "messages": [{"role": "system", "content": "Help desk"}, {"role": "user", "content": QUESTION}],
    "temperature": 0,
    "max_tokens": 16,
}
REPLIES = {"order": "Order #4821", "city": "Ship to Helsinki"}


@dsl.pipeline(name="serve-both")
def serve_both(role: str, region: str, bucket: str, order: str, city: str) -> None:
    weights = f"s3://{bucket}/{FOLDER}/base/"
    model = components.model(
        role=role, region=region, framework="vllm", framework_version="0.30", model_artifact_url=weights
    )
    base = components.deploy_inference_component(
        role=role,
        region=region,
        endpoint_name=ENDPOINT,
        name=f"{ENDPOINT}-base",
        model_name=model.output,
        instance_type=GPUS,
    )
    adapters, last = {}, base
    for task, url in {"order": order, "city": city}.items():
        adapter = components.deploy_adapter(
            region=region, name=f"{ENDPOINT}-{task}", base=base.outputs["name"], adapter_url=url
        )
        adapters[task] = last = adapter.after(last)
    for task, adapter in adapters.items():
        components.invoke(
            region=region,
            endpoint_name=ENDPOINT,
            inference_component=adapter.outputs["name"],
            body=CHAT,
            stream=True,
            expect=REPLIES[task],
        ).after(last)


@dsl.pipeline(name="language-model")
def language_model(
    role: str = ROLE,
    bucket: str = BUCKET,
    region: str = REGION,
    hosts: int = 1,
    steps: int = 12,
    least_accuracy: float = 0.75,
) -> NamedTuple("Adapters", [("order", str), ("city", str)]):
    folder = f"s3://{bucket}/{FOLDER}"
    job = CODE | {"role": role, "region": region, "staging_path": folder, "max_run_time": 3600}
    job["network_isolation"] = False  # Each job installs requirements.txt.
    base, train, held_out = (f"{folder}/{name}/" for name in ("base", "train", "held_out"))
    data = components.process(
        **job,
        entry_point="prepare.py",
        container_arguments=["HuggingFaceTB/SmolLM2-135M-Instruct"],
        instance_type="ml.m5.large",
        output_config={"base": base, "train": train, "held_out": held_out},
        reuse=True,
    )
    urls, passed = {}, {}
    for task in REPLIES:
        fit = components.train(
            **job,
            entry_point="train.py",
            instance_type=GPUS,
            instance_count=hosts,
            distribution="torchrun",
            channels={"base": base, "train": f"{train}{task}/"},
            hyperparameters={"steps": steps},
            model_artifact_path=f"{folder}/adapters",
        ).after(data)
        scores = components.evaluate(
            **job,
            entry_point="evaluate.py",
            instance_type=GPUS,
            data={"base": base, "held_out": f"{held_out}{task}/"},
            metric_definitions={"accuracy": "name=value"},
            model_artifact_url=fit.outputs["model"],
            baseline_artifact_url=base,
        )
        check = components.gate(
            metrics=scores.outputs["metrics"],
            baseline=scores.outputs["baseline_metrics"],
            metric_name="accuracy",
            better="higher",
            at_least=least_accuracy,
        )
        urls[task], passed[task] = fit.outputs["model_artifact_url"], check.outputs["passed"]
    with dsl.If(passed["order"] == True), dsl.If(passed["city"] == True):  # noqa: E712  kfp needs the comparison.
        served = serve_both(role=role, region=region, bucket=bucket, **urls)
        clean_up(served, components.delete_endpoint, region=region, endpoint_name=ENDPOINT)
    return NamedTuple("Adapters", [("order", str), ("city", str)])(**urls)
