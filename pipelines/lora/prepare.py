"""Fetches the base model, and makes up customers' messages with the answers of two tasks.

The held-out messages have wordings, cities and order numbers that training never sees.
"""

import json
import random
import sys
from pathlib import Path
from shutil import copyfile

from huggingface_hub import snapshot_download

OUTPUT = Path("/opt/ml/processing/output")
SYSTEM = "Help desk"
ANSWERS = {"order": "Order #{order}", "city": "Ship to {city}"}
TRAIN = {
    "count": 200,
    "orders": range(100, 800),
    "cities": "Paris Berlin Madrid Rome Vienna Oslo Dublin Tokyo Boston Denver Sydney Cairo Delhi Toronto",
    "wordings": [
        "Order {order} never reached {city}.",
        "I live in {city}. Where is {order}?",
        "Is parcel {order} in {city} yet?",
        "Hello from {city}, I need order {order}.",
        "Please send {order} to {city} soon.",
        "{city} here. Any news of {order}?",
    ],
}
HELD_OUT = {
    "count": 16,
    "orders": range(800, 1000),
    "cities": "London Lisbon Prague Athens Chicago Seattle Moscow Houston",
    "wordings": ["We moved to {city}, so redirect {order}.", "Why is {order} not in {city}?"],
}


def write_examples(split: str, count: int, orders: range, cities: str, wordings: list[str]) -> None:
    draw = random.Random(0)
    facts = [{"order": draw.choice(orders), "city": draw.choice(cities.split())} for _ in range(count)]
    for task, answer in ANSWERS.items():
        (OUTPUT / split / task).mkdir()
        with (OUTPUT / split / task / "chats.jsonl").open("w") as file:
            for number, fact in enumerate(facts):
                texts = {"system": SYSTEM, "user": wordings[number % len(wordings)], "assistant": answer}
                messages = [{"role": role, "content": text.format(**fact)} for role, text in texts.items()]
                print(json.dumps({"messages": messages}), file=file)


write_examples("train", **TRAIN)
write_examples("held_out", **HELD_OUT)
wanted = [
    "config.json",
    "generation_config.json",
    "model*.safetensors*",
    "*token*",
    "*.jinja",
    "vocab.*",
    "merges.txt",
]
for path in Path(snapshot_download(sys.argv[1], allow_patterns=wanted)).iterdir():
    if any(path.match(pattern) for pattern in wanted):
        copyfile(path, OUTPUT / "base" / path.name)
