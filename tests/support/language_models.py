"""The vLLM and LMI stand-ins around a scripted model, and a tiny real model."""

import asyncio
import json
import threading
from contextlib import contextmanager
from http.client import HTTPConnection
from types import SimpleNamespace

import numpy as np
from aiohttp import web

from kfp_sagemaker.local.frameworks.language import lmi_routes, lmi_settings, vllm_routes, vllm_settings
from kfp_sagemaker.local.frameworks.language.engine import Engine

_REGISTRY = "763104351884.dkr.ecr.us-east-1.amazonaws.com"
VLLM = f"{_REGISTRY}/vllm:0.30.0-gpu-py312-cu130-ubuntu22.04-sagemaker"
LMI = f"{_REGISTRY}/djl-inference:0.36.0-lmi28.0.0-cu130"
VLLM_ADAPTERS = {"SM_VLLM_ENABLE_LORA": "true", "VLLM_ALLOW_RUNTIME_LORA_UPDATING": "true"}
ADAPTER = "X-Amzn-SageMaker-Adapter-Identifier"
CHAT = {"messages": [{"role": "user", "content": "hi"}], "temperature": 0}
END = 256


class ScriptedModel:
    """Its tokens are bytes. It says `script`, or what its adapter's weights hold, and fails at a `#`."""

    context_length, attention_heads, vocabulary_size, end_token = 10**6, 4, 257, END

    def __init__(self, script="Hello wörld", **generation_config):
        self.script, self.generation_config = script.encode(), generation_config
        self.adapters, self.steps = {}, 0

    def encode(self, text, add_special_tokens):
        return list(text.encode())

    def decode(self, tokens, skip_special_tokens):
        return bytes(token for token in tokens if token != END).decode(errors="replace")

    def chat_text(self, messages, options):
        return "".join(f"<{message['content']}>" for message in messages)

    def start(self, adapter):
        places = iter(range(self.context_length))

        def next_logits(tokens):
            self.steps += 1
            script, place = self.adapters[adapter] if adapter else self.script, next(places)
            if script[place : place + 1] == b"#":
                raise RuntimeError("out of luck")
            return np.eye(1, self.vocabulary_size, script[place] if place < len(script) else END)[0] * 30

        return next_logits

    def load_adapter(self, key, weights, scale):
        self.adapters[key] = weights.read_bytes()

    def unload_adapter(self, key):
        del self.adapters[key]


def scripted_adapter(folder, script, **config):
    folder.mkdir(parents=True)
    fields = {"r": 8, "lora_alpha": 16, "target_modules": ["q_proj"], **config}
    (folder / "adapter_config.json").write_text(json.dumps(fields))
    (folder / "adapter_model.safetensors").write_text(script)
    return folder


class Client:
    def __init__(self, port):
        self.port = port

    def send(self, method, path, body=None, **headers):
        connection = HTTPConnection("127.0.0.1", self.port)
        content = body if isinstance(body, str | None) else json.dumps(body)
        connection.request(method, path, content, {"Content-Type": "application/json", **headers})
        return connection

    def call(self, *request, **headers):
        reply = self.send(*request, **headers).getresponse()
        text = reply.read().decode()
        is_json = reply.headers.get_content_type() == "application/json"
        return SimpleNamespace(
            status=reply.status,
            type=reply.headers["Content-Type"],
            text=text,
            json=is_json and json.loads(text),
        )

    def invoke(self, body, adapter=""):
        return self.call("POST", "/invocations", body, **({ADAPTER: adapter} if adapter else {}))

    def said(self, body=CHAT, adapter=""):
        return self.invoke(body, adapter).json["choices"][0]["message"]["content"]

    def register(self, name, src, more=""):
        return self.call("POST", f"/adapters?name={name}&src={src}{more}")


async def _application(image, variables, model):
    if "/vllm:" in image:
        settings = vllm_settings.read_settings(image, variables)
        return await vllm_routes.application(Engine(model, settings), image, variables)
    settings = lmi_settings.read_settings(image, variables)
    return await lmi_routes.application(Engine(model, settings.engine), settings)


@contextmanager
def scripted_server(image, model, **variables):
    """An image's routes on a port of loopback, in a thread."""

    async def start():
        app = await _application(image, {"HF_MODEL_ID": "scripted", **variables}, model)
        runner = web.AppRunner(app, handler_cancellation=True)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        return runner

    with asyncio.Runner() as tasks:
        runner, loop = tasks.run(start()), tasks.get_loop()
        (thread := threading.Thread(target=loop.run_forever)).start()
        try:
            yield Client(runner.addresses[0][1])
        finally:
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            tasks.run(runner.cleanup())


def tiny_model(folder):
    """Saves a Llama of random weights, with a tokenizer of bytes. Returns both."""
    import tokenizers
    import torch
    import transformers

    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    core = tokenizers.Tokenizer(tokenizers.models.BPE({byte: n for n, byte in enumerate(alphabet)}, []))
    core.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = tokenizers.decoders.ByteLevel()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<end>")
    tokenizer.chat_template = (
        "{% for m in messages %}{{ m.role }}:{{ m.content }}<end>{% endfor %}"
        "{% if add_generation_prompt %}assistant:{% endif %}"
    )
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
    torch.manual_seed(0)
    config = transformers.LlamaConfig(vocab_size=257, eos_token_id=END, initializer_range=0.3, **sizes)
    network = transformers.LlamaForCausalLM(config).eval()
    network.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return network, tokenizer
