"""A tiny real model behind the stand-ins, held to what Transformers and PEFT generate by themselves."""

import copy
import json
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import pytest

from kfp_sagemaker.local.frameworks.language.engine_settings import EngineSettings
from support.frameworks import deploy_model
from support.language_models import CHAT, LMI, VLLM, VLLM_ADAPTERS, tiny_model

HAS_THE_EXTRA = bool(find_spec("peft"))
needs_the_extra = pytest.mark.skipif(not HAS_THE_EXTRA, reason="needs the llm extra")
SHORT = CHAT | {"max_tokens": 24}


def generated(network, tokenizer):
    prompt = tokenizer.apply_chat_template(CHAT["messages"], add_generation_prompt=True, return_tensors="pt")
    tokens = network.generate(**prompt, max_new_tokens=24, do_sample=False)[0, prompt.input_ids.shape[1] :]
    return tokenizer.convert_ids_to_tokens(tokens)


@pytest.mark.skipif(HAS_THE_EXTRA, reason="the llm extra is installed")
def test_without_the_extra_the_reason_says_what_to_install(cloud):
    name = deploy_model(cloud, {"config.json": "{}"}, VLLM)
    assert "pip install 'kfp-sagemaker[llm]'" in cloud.describe("Endpoint", name)["FailureReason"]


@pytest.mark.slow
@needs_the_extra
def test_requests_at_once_each_get_their_own_adapter(serve, model_folder, tmp_path):
    import peft

    from kfp_sagemaker.local.frameworks.language.transformers_model import TransformersModel

    network, tokenizer = tiny_model(model_folder)
    configs = {
        "a": {"r": 4, "target_modules": ["q_proj", "v_proj"], "lora_dropout": 0.5},
        "b": {"r": 2, "target_modules": ["v_proj", "down_proj", "lm_head"], "use_rslora": True},
    }
    expected = {"": generated(network, tokenizer)}
    for name, config in configs.items():
        adapted = peft.get_peft_model(
            copy.deepcopy(network), peft.LoraConfig(init_lora_weights=False, **config)
        )
        adapted.save_pretrained(tmp_path / name)
        expected[name] = generated(adapted.eval(), tokenizer)
    assert len({tuple(tokens) for tokens in expected.values()}) == 3

    model = TransformersModel(EngineSettings("/opt/ml/model"))
    model.decode = lambda tokens, skip_special_tokens: "".join(tokenizer.convert_ids_to_tokens(list(tokens)))
    server = serve(VLLM, model, **VLLM_ADAPTERS)

    def ask(*names):
        with ThreadPoolExecutor(len(names)) as pool:
            replies = pool.map(server.said, [SHORT] * len(names), names)
        assert list(replies) == ["".join(expected[name]).removesuffix("<end>") for name in names]

    assert [server.register(name, tmp_path / name).status for name in configs] == [200, 200]
    ask("a", "b", "", "b", "a", "")
    server.call("DELETE", "/adapters/a")
    ask("", "b")

    # An adapter of a wider model is refused, and leaves nothing behind.
    network.config.hidden_size = 64
    wider = peft.get_peft_model(type(network)(network.config), peft.LoraConfig(**configs["a"]))
    wider.save_pretrained(tmp_path / "wider")
    assert "does not fit this model" in server.register("a", tmp_path / "wider").text
    assert server.register("a", tmp_path / "a").status == 200
    ask("a", "b", "")

    sampled = [server.said(SHORT | {"temperature": 1, "seed": seed}) for seed in (1, 2, 1)]
    assert sampled[0] == sampled[2] != sampled[1]


@pytest.mark.slow
@needs_the_extra
def test_an_lmi_endpoint_streams_from_weights_that_it_fetches_from_s3(cloud, tmp_path):
    network, tokenizer = tiny_model(tmp_path)
    weights = cloud.upload({file.name: file.read_bytes() for file in tmp_path.iterdir()})
    name = deploy_model(cloud, {"serving.properties": f"option.model_id={weights}"}, LMI)
    body = json.dumps(SHORT | {"stream": True})
    reply = cloud.runtime.invoke_endpoint_with_response_stream(
        EndpointName=name, Body=body, ContentType="application/json"
    )
    lines = b"".join(event["PayloadPart"]["Bytes"] for event in reply["Body"]).split(b"\n")
    text = "".join(json.loads(line)["choices"][0]["delta"]["content"] for line in lines if line)
    whole = tokenizer.convert_tokens_to_string(generated(network, tokenizer)).removesuffix("<end>")
    assert text == whole.rstrip("\N{REPLACEMENT CHARACTER}")
    cloud.sagemaker.delete_endpoint(EndpointName=name)
