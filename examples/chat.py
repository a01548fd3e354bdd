"""Chats with a language model, one line at a time. Needs `pip install transformers jinja2`.

    python examples/chat.py FOLDER

FOLDER holds `model.onnx` and its tokenizer, as Optimum or ONNX Runtime's model builder writes them:

    python -m onnxruntime_genai.models.builder -m HuggingFaceTB/SmolLM2-135M-Instruct -o FOLDER -p int4 -e cpu
"""

import sys
from pathlib import Path

import numpy as np
from transformers import AutoTokenizer, TextStreamer

import strop

MOST_TOKENS = 256


def open_model(path):
    """A session that keeps the cache of keys and values to itself."""
    with strop.Session(path) as plain:
        caches = [info.name for info in plain.inputs if info.name.startswith("past")]
    return strop.Session(path, state={name: name.replace("past_key_values", "present") for name in caches})


def generate(session, ids, end):
    """The likeliest token at each step. The prompt goes in at once, and then one token at a time."""
    session.reset_state()
    seen = 0
    for _ in range(MOST_TOKENS):
        positions = np.arange(seen, seen := seen + len(ids), dtype=np.int64)[None]
        known = {
            "input_ids": np.int64([ids]),
            "attention_mask": np.ones((1, seen), np.int64),
            "position_ids": positions,
        }
        (logits,) = session.run([known[info.name] for info in session.inputs], ["logits"])
        ids = [int(logits[0, -1].argmax())]
        if ids == [end]:
            return
        yield ids[0]


def main(folder):
    tokenizer, session, messages = AutoTokenizer.from_pretrained(folder), open_model(folder / "model.onnx"), []
    print("Type a line, or Ctrl-D to end.", file=sys.stderr)
    for line in sys.stdin:
        messages.append({"role": "user", "content": line.strip()})
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=True)["input_ids"]
        answer, streamer = [], TextStreamer(tokenizer)
        for token in generate(session, prompt, tokenizer.eos_token_id):
            answer.append(token)
            streamer.put(np.array([token]))
        streamer.end()
        messages.append({"role": "assistant", "content": tokenizer.decode(answer)})


if __name__ == "__main__":
    main(Path(sys.argv[1])) if len(sys.argv) == 2 else sys.exit(__doc__)
