"""Trains a LoRA adapter. torchrun starts it once for each GPU of each host, or once on a host without any."""

import argparse
import os

import peft
import torch
from chats import DEVICE, answer_logits, load_model, read_chats
from torch import distributed

flags = argparse.ArgumentParser()
flags.add_argument("--steps", type=int, default=12)
flags.add_argument("--batch_size", type=int, default=4, help="for each process")
flags.add_argument("--learning_rate", type=float, default=2e-3)
flags.add_argument("--rank", type=int, default=8)
flags.add_argument("--layers", type=int, default=15, help="how many of the last layers to adapt; 0 is all")
settings = flags.parse_args()

if DEVICE.type == "cuda":
    torch.cuda.set_device(DEVICE)
distributed.init_process_group("nccl" if DEVICE.type == "cuda" else "gloo")
process, processes = distributed.get_rank(), distributed.get_world_size()

torch.manual_seed(0)
base = os.environ["SM_CHANNEL_BASE"]
chats, model = read_chats(os.environ["SM_CHANNEL_TRAIN"], base), load_model(base)
layers = list(range(model.config.num_hidden_layers))[-settings.layers :]
modules = ["q_proj", "v_proj", "o_proj", "up_proj", "down_proj"]
lora = peft.LoraConfig(
    r=settings.rank, lora_alpha=2 * settings.rank, target_modules=modules, layers_to_transform=layers
)
model = peft.get_peft_model(model, lora).train()
shared_model = torch.nn.parallel.DistributedDataParallel(model)
weights = [each for each in model.parameters() if each.requires_grad]
optimizer = torch.optim.AdamW(weights, lr=settings.learning_rate)
schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.1, settings.steps)

# Every process draws the same order, and takes its own share of each batch.
order = torch.randperm(len(chats), generator=torch.Generator().manual_seed(0)).tolist()
for step in range(settings.steps):
    first = (step * processes + process) * settings.batch_size
    batch = [chats[order[place % len(chats)]] for place in range(first, first + settings.batch_size)]
    logits, labels = answer_logits(shared_model, batch)
    loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten())
    loss.backward()
    torch.nn.utils.clip_grad_norm_(weights, 1.0)
    optimizer.step()
    optimizer.zero_grad()
    schedule.step()
    if process == 0:
        print(f"step={step + 1} loss={loss.item():.4f}")

# SageMaker merges what all hosts save, so only one does. The servers want the files at the archive's top.
if process == 0:
    model.save_pretrained(os.environ["SM_MODEL_DIR"], save_embedding_layers=False)
distributed.barrier()
distributed.destroy_process_group()
