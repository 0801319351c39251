"""What training and scoring share: chats as tokens, and the model's logits for their answers."""

import json
import os
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

DEVICE = torch.device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if torch.cuda.is_available() else "cpu")
NO_LABEL = -100


def load_model(folder: str) -> torch.nn.Module:
    has_bfloat16 = DEVICE.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    dtype = torch.bfloat16 if has_bfloat16 else torch.float32
    return AutoModelForCausalLM.from_pretrained(folder, dtype=dtype).to(DEVICE)


def read_chats(folder: str, base: str) -> list[tuple[list[int], list[int]]]:
    """Each chat's prompt and its last message, in the template that the server will use too."""
    tokenizer, chats = AutoTokenizer.from_pretrained(base), []
    for file in sorted(Path(folder).rglob("*.jsonl")):
        for line in filter(bytes.strip, file.read_bytes().splitlines()):
            *asked, answer = json.loads(line)["messages"]
            prompt = tokenizer.apply_chat_template(asked, add_generation_prompt=True, return_dict=False)
            reply = tokenizer.encode(answer["content"], add_special_tokens=False)
            chats.append((prompt, [*reply, tokenizer.eos_token_id]))
    if not chats:
        raise ValueError(f'{folder} has no .jsonl file with lines like {{"messages": [...]}}.')
    return chats


def answer_logits(model: torch.nn.Module, chats: list) -> tuple[torch.Tensor, torch.Tensor]:
    """The logits of the answers' tokens, and those tokens. Padding on the left lines the answers up."""
    length = max(len(prompt) + len(reply) for prompt, reply in chats)
    longest_reply = max(len(reply) for _, reply in chats)

    def padded(rows: list[list[int]], width: int, filler: int) -> torch.Tensor:
        return torch.tensor([[filler] * (width - len(row)) + row for row in rows], device=DEVICE)

    texts = [prompt + reply[:-1] for prompt, reply in chats]
    mask = padded([[1] * len(text) for text in texts], length - 1, 0)
    logits = model(
        input_ids=padded(texts, length - 1, 0),
        attention_mask=mask,
        position_ids=(mask.cumsum(1) - 1).clamp(min=0),
        logits_to_keep=longest_reply,
        use_cache=False,
    ).logits
    return logits.float(), padded([reply for _, reply in chats], longest_reply, NO_LABEL)
