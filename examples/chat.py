"""Chats with a language model, one line at a time. Needs `pip install transformers jinja2`.

    python examples/chat.py FOLDER

FOLDER holds `model.onnx` and its tokenizer, as Optimum or ONNX Runtime's model builder writes them:

    python -m onnxruntime_genai.models.builder -m HuggingFaceTB/SmolLM2-135M-Instruct -o FOLDER -p int4 -e cpu
"""

import json
import sys
from pathlib import Path

import numpy as np
from transformers import AutoTokenizer, TextStreamer

import strop

MOST_TOKENS = 256


def generate(session, ids, end, depth):
    """The likeliest token at each step. The prompt goes in at once, and then each token with the cache so far."""
    names, caches = {info.name for info in session.inputs}, [i for i in session.inputs if i.name.startswith("past")]
    past, seen = {info.name: np.zeros((1, info.shape[1], 0, depth), info.dtype) for info in caches}, 0
    for _ in range(MOST_TOKENS):
        positions = np.arange(seen, seen := seen + len(ids), dtype=np.int64)[None]
        inputs = {"input_ids": np.int64([ids]), "attention_mask": np.ones((1, seen), np.int64), **past}
        results = session.run(inputs | ({"position_ids": positions} if "position_ids" in names else {}))
        outputs = {info.name: array for info, array in zip(session.outputs, results, strict=True)}
        past = {name: outputs[name.replace("past_key_values", "present")] for name in past}
        ids = [int(outputs["logits"][0, -1].argmax())]
        if ids == [end]:
            return
        yield ids[0]


def head_size(session, folder):
    """The model builder leaves it out of the model, and puts it in a file of settings."""
    size = next(info.shape[3] for info in session.inputs if info.name.startswith("past"))
    if isinstance(size, int):
        return size
    return json.loads((folder / "genai_config.json").read_text("utf-8"))["model"]["decoder"]["head_size"]


def main(folder):
    tokenizer, session, messages = AutoTokenizer.from_pretrained(folder), strop.Session(folder / "model.onnx"), []
    print("Type a line, or Ctrl-D to end.", file=sys.stderr)
    for line in sys.stdin:
        messages.append({"role": "user", "content": line.strip()})
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=True)["input_ids"]
        answer, streamer = [], TextStreamer(tokenizer)
        for token in generate(session, prompt, tokenizer.eos_token_id, head_size(session, folder)):
            answer.append(token)
            streamer.put(np.array([token]))
        streamer.end()
        messages.append({"role": "assistant", "content": tokenizer.decode(answer)})


if __name__ == "__main__":
    main(Path(sys.argv[1])) if len(sys.argv) == 2 else sys.exit(__doc__)
