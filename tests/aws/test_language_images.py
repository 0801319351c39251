"""What is known of AWS's vLLM and LMI images from a container alone."""

import pytest

from kfp_sagemaker.aws.language_images import (
    CUDA_12_AMI,
    CUDA_13_AMI,
    Engine,
    LanguageServer,
    crash_remedy,
    engine_of,
    inference_ami,
    is_crash,
)

AWS = "763104351884.dkr.ecr.us-east-1.amazonaws.com"
OWN = "123456789012.dkr.ecr.us-east-1.amazonaws.com"
VLLM = f"{AWS}/vllm:0.30.0-gpu-py312-cu130-ubuntu24.04-sagemaker"
LMI = f"{AWS}/djl-inference:0.36.0-lmi27.0.0-cu130"


@pytest.mark.parametrize(
    ("image", "engine", "ami"),
    [
        (VLLM, Engine.VLLM, CUDA_13_AMI),
        (VLLM.replace(AWS, f"{OWN}/mirror") + "@sha256:" + "0" * 64, Engine.VLLM, CUDA_13_AMI),
        (f"{AWS}/vllm@sha256:{'0' * 64}", Engine.VLLM, CUDA_13_AMI),
        (f"{AWS}/vllm:server-sagemaker-cuda-v2", Engine.VLLM, CUDA_13_AMI),
        (f"{AWS}/huggingface-vllm:0.14.0-transformers4.57.3-gpu-py312-cu129", Engine.VLLM, CUDA_12_AMI),
        (LMI, Engine.LMI, CUDA_13_AMI),
        (f"{AWS}/djl-inference:0.31.0-lmi13.0.0-cu124", Engine.LMI, ""),
        (f"{AWS}/djl-inference:0.33.0-tensorrtllm0.21.0-cu128", None, ""),
        (f"{AWS}/vllm:omni-sagemaker-cuda-v1", None, ""),
        (f"{AWS}/sglang:0.5.9-gpu-py312-cu130-ubuntu24.04-sagemaker", None, CUDA_13_AMI),
        (f"{OWN}/vllm:latest", None, ""),
        ("", None, ""),
    ],
)
def test_an_image_tells_its_engine_and_its_driver(image, engine, ami):
    assert (engine_of(image), inference_ami(image)) == (engine, ami)


@pytest.mark.parametrize(
    ("image", "variables", "gpus"),
    [
        (VLLM, {}, 1),
        (VLLM, {"SM_VLLM_TENSOR_PARALLEL_SIZE": "4", "SM_VLLM_PIPELINE_PARALLEL_SIZE": "2"}, 8),
        (VLLM, {"SM_VLLM_TENSOR_PARALLEL_SIZE": "${env:GPUS}"}, None),
        (LMI, {}, None),
        (LMI, {"SM_NUM_GPUS": "2"}, 2),
        (LMI, {"TENSOR_PARALLEL_DEGREE": "2", "OPTION_TENSOR_PARALLEL_DEGREE": "max"}, None),
    ],
)
def test_the_variables_tell_the_gpus(image, variables, gpus):
    assert LanguageServer.of({"Image": image, "Environment": variables}).gpus == gpus


def test_vllm_serves_adapters_only_with_both_switches():
    variables = {"SM_VLLM_ENABLE_LORA": "True"}
    server = LanguageServer.of({"DeployedImage": {"SpecifiedImage": VLLM}, "Environment": variables})
    assert server.adapter_switches_off == ["VLLM_ALLOW_RUNTIME_LORA_UPDATING"]
    assert (server.serves_adapters, server.max_adapter_rank) == (False, 16)
    variables |= {"VLLM_ALLOW_RUNTIME_LORA_UPDATING": "1", "SM_VLLM_MAX_LORA_RANK": "64"}
    assert (server.serves_adapters, server.max_adapter_rank) == (True, 64)


def test_a_model_is_known_by_any_of_its_containers():
    assert LanguageServer.of_model({"Containers": [{"Image": "mine"}, {"Image": LMI}]}).engine is Engine.LMI
    assert LanguageServer.of_model({"PrimaryContainer": {"ModelPackageName": "a-version"}}) is None


def test_a_crash_is_told_from_an_ordinary_line():
    assert is_crash("2026-07-01 10:00:00,000 WARN exited: app (exit status 1; not expected)")
    assert is_crash("api_server.py: error: unrecognized arguments: --max-len 5")
    assert is_crash("ERROR ModelServer Failed register workflow")
    assert not is_crash("INFO stopped: app (exit status 0)")
    assert not is_crash("ERROR Error in chat completion stream generator.")
    assert "adapters=false" in crash_remedy("ValueError: BertModel does not support LoRA yet.")
    assert not crash_remedy("ValueError: something else")


def test_lmi_is_still_known_once_a_release_has_put_a_digest_for_its_tag():
    pinned = {"Image": f"{AWS}/djl-inference@sha256:{'0' * 64}"}
    assert LanguageServer.of(pinned) is None
    server = LanguageServer.of(pinned | {"Environment": {"OPTION_ENABLE_LORA": "false"}})
    assert (server.engine, server.ami) == (Engine.LMI, CUDA_13_AMI)
