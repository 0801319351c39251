"""The vLLM image's formats, around a scripted model."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.language_models import ADAPTER, CHAT, END, VLLM, VLLM_ADAPTERS, ScriptedModel, scripted_adapter
from support.local import until

ENDLESS = CHAT | {"ignore_eos": True, "max_tokens": 900_000}


def events(reply):
    assert (reply.status, reply.type) == (200, "text/event-stream; charset=utf-8")
    *parts, done, rest = reply.text.split("\n\n")
    assert (done, rest) == ("data: [DONE]", "")
    return [json.loads(part.removeprefix("data: ")) for part in parts]


def test_a_chat_whole_and_streamed(serve):
    server = serve(VLLM, SM_VLLM_SERVED_MODEL_NAME="mine")
    reply = server.invoke(CHAT).json
    [choice] = reply["choices"]
    assert (reply["object"], reply["model"], choice["finish_reason"]) == ("chat.completion", "mine", "stop")
    assert choice["message"]["content"] == "Hello wörld"
    assert reply["usage"] == {"prompt_tokens": 4, "completion_tokens": 13, "total_tokens": 17}
    first, *chunks, usage = events(
        server.invoke(CHAT | {"stream": True, "stream_options": {"include_usage": True}})
    )
    assert first["choices"][0]["delta"] == {"role": "assistant", "content": ""}
    assert "".join(chunk["choices"][0]["delta"]["content"] for chunk in chunks) == "Hello wörld"
    assert [chunk["choices"][0]["finish_reason"] for chunk in chunks] == [None] * 12 + ["stop"]
    assert (usage["choices"], usage["usage"]) == ([], reply["usage"])


@pytest.mark.parametrize(
    ("fields", "text", "finish_reason", "stop_reason"),
    [
        ({"max_tokens": 3}, "Hel", "length", None),
        ({"max_tokens": 8}, "Hello w", "length", None),  # It ends inside a character.
        ({"stop": ["wör", "lo x"]}, "Hello ", "stop", "wör"),
        ({"stop": "ll", "include_stop_str_in_output": True}, "Hell", "stop", "ll"),
        ({"stop": "ld!"}, "Hello wörld", "stop", None),
        ({"stop": "l", "min_tokens": 5}, "Hello wör", "stop", "l"),
        ({"stop_token_ids": [ord(" ")]}, "Hello", "stop", ord(" ")),
        ({"ignore_eos": True}, "Hello wörld", "length", None),
        ({"echo": True, "max_tokens": 1}, "goH", "length", None),
        ({"logit_bias": {str(END): 100}}, "", "stop", None),
    ],
)
def test_where_a_completion_ends(serve, fields, text, finish_reason, stop_reason):
    server, body = serve(VLLM), {"prompt": "go", "temperature": 0} | fields
    [choice] = server.invoke(body).json["choices"]
    assert (choice["text"], choice["finish_reason"], choice["stop_reason"]) == (
        text,
        finish_reason,
        stop_reason,
    )
    chunks = [chunk["choices"][0] for chunk in events(server.invoke(body | {"stream": True}))]
    assert ("".join(chunk["text"] for chunk in chunks), chunks[-1]["finish_reason"]) == (text, finish_reason)


def test_several_prompts_and_samples_with_their_log_probabilities(serve):
    reply = serve(VLLM).invoke({"prompt": ["a", "bc"], "n": 2, "max_tokens": 2, "logprobs": 2}).json
    assert [choice["index"] for choice in reply["choices"]] == [0, 1, 2, 3]
    assert reply["usage"] == {"prompt_tokens": 3, "completion_tokens": 8, "total_tokens": 11}
    logprobs = reply["choices"][0]["logprobs"]
    assert (logprobs["tokens"], logprobs["text_offset"]) == (["H", "e"], [0, 1])
    assert sorted(logprobs["top_logprobs"][0].values()) == pytest.approx([-30, 0], abs=1e-6)


def test_the_models_own_defaults_apply_unless_they_are_turned_off(serve):
    model = ScriptedModel(max_new_tokens=2, eos_token_id=[END, ord("w")])
    assert serve(VLLM, model).said() == "He"
    assert serve(VLLM, model, SM_VLLM_GENERATION_CONFIG="vllm").said() == "Hello "


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ("{", 400, "JSON decode error"),
        ("[]", 400, "JSON object"),
        ({"inputs": "LMI's format"}, 400, "Cannot find suitable handler"),
        ({"prompt": []}, 400, "Cannot find suitable handler"),
        ({"prompt": [[]]}, 400, "cannot be empty"),
        ({"prompt": [999]}, 400, "out of vocabulary"),
        ({"prompt": "\ud800"}, 400, "surrogate"),
        (CHAT | {"temperature": 3}, 400, "temperature must be in [0, 2]"),
        (CHAT | {"temperature": float("nan")}, 400, "temperature must be"),
        (CHAT | {"max_tokens": 0}, 400, "max_tokens must be at least 1"),
        (CHAT | {"max_tokens": 61, "stream": True}, 400, "maximum context length is 64 tokens"),
        (CHAT | {"allowed_token_ids": []}, 400, "empty"),
        (CHAT | {"allowed_token_ids": [256], "min_tokens": 1}, 400, "min_tokens rules out"),
        (CHAT | {"n": 2}, 400, "greedy"),
        (CHAT | {"stop": [""]}, 400, "empty string"),
        (CHAT | {"stream_options": {"include_usage": True}}, 400, "stream=True"),
        (CHAT | {"logprobs": True, "top_logprobs": 21}, 400, "greater than max allowed"),
        (CHAT | {"response_format": {"type": "json_object"}}, 501, "does not implement response_format"),
    ],
)
def test_a_refused_request(serve, body, status, cause):
    reply = serve(VLLM, SM_VLLM_MAX_MODEL_LEN="64").invoke(body)
    assert (reply.status, reply.json["error"]["code"]) == (status, status)
    assert cause in reply.json["error"]["message"]


def test_only_json_is_read_and_an_unknown_field_is_named(serve, capsys):
    server = serve(VLLM)
    assert server.call("POST", "/invocations", CHAT, **{"Content-Type": "text/plain"}).status == 400
    assert server.said(CHAT | {"max_new_tokens": 1}) == "Hello wörld"
    assert "'max_new_tokens' of a request has no effect" in capsys.readouterr().err


def test_a_failure_in_a_stream_comes_under_status_200(serve):
    server = serve(VLLM, ScriptedModel("ab#"))
    assert server.invoke(CHAT).status == 500
    error = {"message": "out of luck", "type": "InternalServerError", "param": None, "code": 500}
    assert events(server.invoke(CHAT | {"stream": True}))[-1] == {"error": error}


def test_an_adapter_is_chosen_by_its_header_and_by_the_body_only_on_openais_route(serve, tmp_path):
    server = serve(VLLM, **VLLM_ADAPTERS)
    assert server.register("a", scripted_adapter(tmp_path / "a", "Ay")).text == "Adapter a registered"
    scripted_adapter(tmp_path / "b", "Bee")
    assert server.call("POST", "/adapters", {"name": "b", "src": "/opt/ml/b"}).status == 200
    assert [server.said(CHAT | {"model": "b"}, name) for name in ("a", "")] == ["Ay", "Hello wörld"]
    assert "Bee" in server.call("POST", "/v1/chat/completions", CHAT | {"model": "b"}).text
    assert [card["id"] for card in server.call("GET", "/v1/models").json["data"]] == ["scripted", "a", "b"]
    assert server.register("a", tmp_path / "b").status == 400
    assert [server.call("DELETE", "/adapters/a").status for _ in range(2)] == [200, 404]
    assert server.invoke(CHAT, "a").json["error"]["message"] == "The model `a` does not exist."


@pytest.mark.parametrize(
    ("variables", "config", "missing", "status", "cause"),
    [
        ({"SM_VLLM_ENABLE_LORA": "true"}, {}, "", 404, "Not Found"),
        ({"VLLM_ALLOW_RUNTIME_LORA_UPDATING": "1"}, {}, "", 500, "LoRA is not enabled"),
        (VLLM_ADAPTERS, {"r": 17}, "", 500, "rank 17 is greater than max_lora_rank 16"),
        (VLLM_ADAPTERS | {"SM_VLLM_MAX_LORA_RANK": "32"}, {"r": 17}, "", 200, "registered"),
        (VLLM_ADAPTERS, {"rank_pattern": {"q_proj": 64}}, "", 500, "rank 64 is greater"),
        (VLLM_ADAPTERS, {"use_dora": True}, "", 500, "DoRA"),
        (VLLM_ADAPTERS, {"modules_to_save": ["lm_head"]}, "", 500, "modules_to_save"),
        (VLLM_ADAPTERS, {"bias": "all"}, "", 500, "bias is not supported"),
        (VLLM_ADAPTERS, {"r": None}, "", 500, "['r']"),
        (VLLM_ADAPTERS, {}, "adapter_model.safetensors", 500, "doesn't contain tensors"),
        (VLLM_ADAPTERS, {}, "adapter_config.json", 404, "No adapter found"),
    ],
)
def test_which_adapters_load(serve, tmp_path, variables, config, missing, status, cause):
    folder = scripted_adapter(tmp_path / "a", "", **config)
    if missing:
        (folder / missing).unlink()
    reply = serve(VLLM, **variables).register("a", folder)
    assert (reply.status, cause in reply.text) == (status, True), reply.text


def test_adapters_that_the_settings_name_are_loaded_at_the_start(serve, model_folder):
    scripted_adapter(model_folder / "a", "Ay")
    server = serve(VLLM, SM_VLLM_ENABLE_LORA="true", SM_VLLM_LORA_MODULES='["a=/opt/ml/model/a"]')
    assert server.said(adapter="a") == "Ay"


def test_only_the_amazon_linux_build_takes_a_route_from_the_attributes(serve):
    route = {"X-Amzn-SageMaker-Custom-Attributes": "route=/v1/completions"}
    images = (VLLM, f"{VLLM.partition(':')[0]}:server-sagemaker-cuda-v2")
    assert [serve(image).call("POST", "/invocations", CHAT, **route).status for image in images] == [200, 400]


def test_requests_take_turns_and_keep_their_adapter_while_it_is_replaced(serve, tmp_path):
    server = serve(VLLM, model := ScriptedModel(), **VLLM_ADAPTERS)
    server.register("a", scripted_adapter(tmp_path / "old", "o" * 10**5))
    connection = server.send("POST", "/invocations", ENDLESS | {"stream": True}, **{ADAPTER: "a"})
    running = connection.getresponse()
    server.call("DELETE", "/adapters/a")
    server.register("a", scripted_adapter(tmp_path / "new", "new"))
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(server.said, [CHAT] * 4, ["a", ""] * 2)) == ["new", "Hello wörld"] * 2
    lines = [running.readline() for _ in range(2 * (model.steps + 10))][2::2]
    assert {json.loads(line[6:])["choices"][0]["delta"]["content"] for line in lines} == {"o"}
    running.close()
    connection.close()
    until(lambda: list(model.adapters.values()) == [b"new"], seconds=20)


@pytest.mark.parametrize("stream", [True, False])
def test_a_client_that_leaves_stops_the_generation(serve, stream):
    server = serve(VLLM, model := ScriptedModel())
    connection = server.send("POST", "/invocations", ENDLESS | {"stream": stream})
    until(lambda: model.steps)
    connection.close()

    def runs_alone():
        """Requests take turns, so one that is left running would add steps."""
        before = model.steps
        return server.said() and model.steps == before + 13

    until(runs_alone, seconds=5)
