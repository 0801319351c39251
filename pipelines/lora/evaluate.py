"""Scores an adapter, or the base alone: the share of held-out chats that it answers word for word."""

import os
from pathlib import Path

import torch
from chats import NO_LABEL, answer_logits, load_model, read_chats

BATCH_SIZE = 16

scored, base = os.environ["SM_MODEL_DIR"], os.environ["SM_CHANNEL_BASE"]
if Path(scored, "adapter_config.json").is_file():
    from peft import PeftModel

    model = PeftModel.from_pretrained(load_model(base), scored).eval()
else:
    model = load_model(scored)

chats, right = read_chats(os.environ["SM_CHANNEL_HELD_OUT"], base), 0
for first in range(0, len(chats), BATCH_SIZE):
    with torch.no_grad():
        logits, labels = answer_logits(model, chats[first : first + BATCH_SIZE])
    # Greedy decoding gives an answer exactly if each of its tokens is the likeliest after those before it.
    right += ((logits.argmax(-1) == labels) | (labels == NO_LABEL)).all(1).sum().item()
print(f"accuracy={right / len(chats):.4f}")
