"""The LMI image's formats, around a scripted model."""

import json

import pytest

from support.language_models import CHAT, LMI, ScriptedModel, scripted_adapter

ROLLING = {"OPTION_ROLLING_BATCH": "vllm"}
STREAM = {"inputs": "go", "stream": True, "parameters": {"details": True, "max_new_tokens": 2}}


def lines(reply):
    assert (reply.status, reply.type) == (200, "application/jsonlines")
    return [json.loads(line) for line in reply.text.splitlines() if line]


def test_a_chat_streams_as_json_lines_that_end_with_a_blank_one(serve):
    server = serve(LMI)
    assert (server.said(), server.invoke(CHAT).json["model"]) == ("Hello wörld", "lmi")
    reply = server.invoke(CHAT | {"stream": True})
    assert "".join(chunk["choices"][0]["delta"]["content"] for chunk in lines(reply)) == "Hello wörld"
    assert reply.text.endswith("}\n\n")


def test_prompt_comes_before_inputs_and_that_before_messages(serve):
    server = serve(LMI, ScriptedModel("x" * 40))
    assert server.invoke(CHAT | {"inputs": "go", "prompt": "go"}).json["choices"][0]["text"] == "x" * 16
    assert server.invoke(CHAT | {"inputs": "go"}).json == {"generated_text": "x" * 30}
    assert server.call("POST", "/invocations", "go", **{"Content-Type": "text/plain"}).json == {
        "generated_text": "x" * 30
    }


def test_the_inputs_format_in_a_stream(serve):
    first, last = lines(serve(LMI).invoke(STREAM))
    token = {"id": ord("H"), "text": "H", "logprob": pytest.approx(0, abs=1e-6)}
    assert first == {"index": 0, "token": token, "generated_text": None, "details": None}
    assert (last["generated_text"], last["details"]["finish_reason"]) == ("He", "length")


@pytest.mark.parametrize(("image", "variables"), [(LMI, ROLLING), (LMI.replace("0.36.0", "0.32.0"), {})])
def test_the_older_handler(serve, image, variables):
    server = serve(image, **variables)
    first, last = lines(server.invoke(STREAM))
    assert (list(first), list(first["token"])) == (["token"], ["id", "text", "log_prob"])
    assert last["details"] == {"finish_reason": "length", "generated_tokens": 2, "inputs": "go"}
    parameters = {"stop_sequences": ["w"], "return_full_text": True, "details": True}
    reply = server.invoke({"inputs": "go", "parameters": parameters}).json
    assert (reply["generated_text"], reply["details"]["finish_reason"]) == ("goHello ", "eos_token")
    assert server.invoke({"prompt": "go"}).status == 424


def test_only_the_older_handler_replies_like_tgi(serve, capsys):
    server = serve(LMI, OPTION_TGI_COMPAT="true", **ROLLING)
    assert server.invoke({"inputs": "go"}).json[0]["generated_text"] == "Hello wörld"
    assert server.invoke(STREAM).text.startswith('data: {"token"')
    assert "generated_text" in serve(LMI, OPTION_TGI_COMPAT="true").invoke({"inputs": "go"}).json
    assert "tgi_compat acts only with" in capsys.readouterr().err


def test_a_failure_in_a_stream_comes_under_status_200(serve):
    model = ScriptedModel("a#")
    for body in (STREAM, CHAT | {"stream": True}):
        assert lines(serve(LMI, model).invoke(body))[-1]["error"]["message"] == "out of luck"
    assert lines(serve(LMI, model, **ROLLING).invoke(STREAM))[-1]["details"] == {"finish_reason": "error"}
    assert serve(LMI, model).invoke(CHAT).status == 424


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ("{", 424, "Input parsing failed"),
        ({"text": "go"}, 424, "must contain prompt, inputs, or messages"),
        ({"inputs": 3}, 424, "Input parsing failed"),
        ({"inputs": "go", "parameters": []}, 424, "parameters must be"),
        ({"inputs": "go", "parameters": {"top_p": 2}}, 424, "top_p must be"),
        ({"inputs": "go", "adapters": "a"}, 424, "LoRA adapter a not found"),
        (CHAT | {"model": "other"}, 500, "`other` does not exist"),
        ({"inputs": "go", "parameters": {"decoder_input_details": True}}, 501, "does not implement"),
    ],
)
def test_a_refused_request(serve, body, status, cause):
    reply = serve(LMI).invoke(body)
    assert (reply.status, reply.json["code"]) == (status, status)
    assert cause in reply.json["error"]


def test_an_adapters_life(serve, tmp_path):
    server, folder = serve(LMI, OPTION_ENABLE_LORA="true"), scripted_adapter(tmp_path / "a", "Ay")
    in_body = server.call("POST", "/adapters", {"name": "a", "src": str(folder)})
    assert (in_body.status, in_body.json["message"]) == (400, "The parameter name is required")
    assert server.register("a", folder, "&preload=false").json == {"status": "Adapter a registered"}
    assert (server.register("a", folder).status, server.invoke(CHAT, "a").status) == (409, 424)
    assert server.call("POST", "/adapters/a/update?preload=true&pin=true").status == 200
    assert (server.said(adapter="a"), server.said(CHAT | {"adapters": "a"})) == ("Ay", "Ay")
    described = {"name": "a", "src": str(folder), "preload": True, "pin": True}
    assert server.call("GET", "/adapters").json == {"adapters": [described]}
    for change in ("src=/other", "pin=false"):
        assert server.call("POST", f"/adapters/a/update?{change}").status == 424
    assert [server.call(method, "/adapters/a").status for method in ("GET", "DELETE", "GET")] == [
        200,
        200,
        404,
    ]
    assert server.invoke(CHAT, "a").status == 424


def test_adapters_need_their_switch_and_a_rank_within_the_limit(serve, tmp_path):
    folder = scripted_adapter(tmp_path / "a", "", r=32)
    reply = serve(LMI).register("a", folder)
    assert (reply.status, reply.json["message"]) == (400, "LoRA is not enabled.")
    reply = serve(LMI, OPTION_ENABLE_LORA="true").register("a", folder)
    assert (reply.status, "greater than max_lora_rank" in reply.text) == (424, True)
    assert (
        serve(LMI, OPTION_ENABLE_LORA="true", OPTION_MAX_LORA_RANK="32").register("a", folder).status == 200
    )


def test_the_models_own_adapters_are_loaded_at_the_start(serve, model_folder):
    scripted_adapter(model_folder / "adapters" / "a", "Ay")
    assert serve(LMI, OPTION_ENABLE_LORA="true").said(adapter="a") == "Ay"
