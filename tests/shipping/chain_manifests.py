"""Compiles a pipeline of every manifest, under any kfp: chain_manifests.py COMPONENTS OUT."""

import sys
from pathlib import Path

import kfp
from kfp import compiler, components, dsl

step = {
    path.parent.name: components.load_component_from_file(str(path))
    for path in Path(sys.argv[1]).glob("*/component.yaml")
}


@dsl.pipeline(name="everything")
def everything(role: str, spot: bool = False, count: int = 1, least: float = 0.9):
    job = {"role": role, "image": "image", "instance_count": count}
    training = job | {"model_artifact_path": "s3://bucket/models", "spot_instance": spot}
    with dsl.ExitHandler(step["stop_jobs"](run_key="run")):
        prepared = step["process"](**job)
        tuning = step["hyperparameter_tuning"](
            **job,
            metric_name="loss",
            metric_type="Minimize",
            output_location="s3://bucket",
            max_parallel_jobs=2,
        )
        trained = step["train"](
            **training,
            hyperparameters=tuning.outputs["best_hyperparameters"],
            value_1=prepared.outputs["job_name"],
        )
        gate = step["gate"](metrics=trained.outputs["metrics"], metric_name="accuracy", at_least=least)
        step["gate"](metrics=trained.outputs["metrics"], metric_name="loss", at_most=gate.outputs["value"])
        model = step["model"](
            role=role,
            image=trained.outputs["training_image"],
            model_artifact_url=trained.outputs["model_artifact_url"],
        )
        step["batch_transform"](
            model_name=model.outputs["model_name"],
            input_location="s3://bucket/in",
            output_location="s3://bucket/out",
        )
        endpoint = step["deploy"](model_name_1=model.outputs["model_name"], initial_variant_weight_1=0.5)
        reply = step["invoke"](endpoint_name=endpoint.outputs["endpoint_name"], body="1")
        step["rollback"](endpoint_name=endpoint.outputs["endpoint_name"]).after(reply)
        step["prune"](endpoint_name=endpoint.outputs["endpoint_name"], keep=1).after(reply)
        step["delete_endpoint"](endpoint_name=endpoint.outputs["endpoint_name"]).after(reply)
        base = step["deploy_inference_component"](
            endpoint_name="chat", name="base", model_name=model.outputs["model_name"], copies=count
        )
        adapter = step["deploy_adapter"](
            name="task", base=base.outputs["name"], adapter_url=trained.outputs["model_artifact_url"]
        )
        step["delete_inference_component"](name=adapter.outputs["name"])
        version = step["register_model"](
            group="group", image="image", model_artifact_url=trained.outputs["model_artifact_url"]
        )
        step["set_approval"](
            model_package_arn=version.outputs["model_package_arn"], approval_status="Approved"
        )
        step["release"](endpoint_name="live", role=role, model_package=version.outputs["model_package_arn"])
        approved = step["get_model"](group="group").after(version)
        step["model"](role=role, model_package=approved.outputs["model_package_arn"])
        step["evaluate"](
            role=role,
            image="image",
            metric_definitions=prepared.outputs["output_artifacts"],
            model_artifact_url=trained.outputs["model_artifact_url"],
            baseline_artifact_url=approved.outputs["model_artifact_url"],
        )
        step["check_drift"](baseline="s3://bucket/in", endpoint_name=endpoint.outputs["endpoint_name"])
        step["download"](uri=trained.outputs["model_artifact_url"])
        step["submit"](request=prepared.outputs["output_artifacts"])
        searched = step["search"](**training, study="s3://bucket/study.yaml")
        step["benchmark"](**training, hyperparameters=searched.outputs["best_hyperparameters"])
        network = step["architecture_search"](**training, study="s3://bucket/study.yaml")
        step["model"](role=role, image="image", model_artifact_url=network.outputs["model_artifact_url"])


compiler.Compiler().compile(everything, sys.argv[2])
print(kfp.__version__)
