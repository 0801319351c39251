"""A user of the SageMaker SDK 3. It runs in that SDK's own environment, and writes down what it saw."""

import json
from pathlib import Path

import sdk2_patience  # noqa: F401
from sagemaker.core import image_uris
from sagemaker.core.helper.session_helper import Session
from sagemaker.core.parameter import IntegerParameter
from sagemaker.core.processing import ScriptProcessor
from sagemaker.core.shapes import MetricDefinition
from sagemaker.serve import ModelBuilder
from sagemaker.train import ModelTrainer
from sagemaker.train.configs import Compute, InputData, SourceCode
from sagemaker.train.tuner import HyperparameterTuner
from sdk_script import SCRIPT

ROLE = "arn:aws:iam::123456789012:role/local"

Path("code").mkdir()
for name, text in {"code/script.py": SCRIPT, "nothing.py": "print('processed')", "rows.csv": "1,2\n"}.items():
    Path(name).write_text(text)
data = [InputData(channel_name="train", data_source=Session().upload_data("rows.csv"))]
image = image_uris.retrieve("sklearn", "us-east-1", "1.2-1", instance_type="ml.m5.large")
machine = {"instance_type": "ml.m5.large", "instance_count": 1}
source = SourceCode(source_dir="code", entry_script="script.py")
seen = {}

trainer = ModelTrainer(
    training_image=image,
    role=ROLE,
    source_code=source,
    compute=Compute(**machine),
    hyperparameters={"factor": 3},
).with_metric_definitions([MetricDefinition(name="loss", regex=r"loss=(\d+)")])
trainer.train(data)
job = trainer._latest_training_job
seen["loss"] = job.final_metric_data_list[0].value

metrics = [{"Name": "loss", "Regex": r"loss=(\d+)"}]
tuner = HyperparameterTuner(
    trainer,
    "loss",
    {"factor": IntegerParameter(1, 3)},
    metrics,
    objective_type="Minimize",
    max_jobs=3,
    max_parallel_jobs=3,
    # By default both SDKs name it after the image and the minute, and their tests share a service.
    base_tuning_job_name="three",
)
tuner.tune(data)
seen["best"] = tuner.describe().best_training_job.tuned_hyper_parameters["factor"]

processor = ScriptProcessor(role=ROLE, image_uri=image, command=["python3"], **machine)
processor.run("nothing.py")
seen["processing"] = processor.latest_job.refresh().processing_job_status

builder = ModelBuilder(
    image_uri=image,
    s3_model_data_url=job.model_artifacts.s3_model_artifacts,
    source_code=source,
    role_arn=ROLE,
    instance_type="ml.m5.large",
)
builder.build()
endpoint = builder.deploy(endpoint_name="three", initial_instance_count=1)
reply = endpoint.invoke(body="[[1, 2]]", content_type="application/json", accept="application/json")
seen["prediction"] = json.loads(reply.body.read())
Path("seen.json").write_text(json.dumps(seen))
