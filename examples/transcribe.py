"""Writes down English speech with Whisper, 30 seconds at a time. Needs `pip install transformers soundfile`.

python examples/transcribe.py speech.wav
"""

import sys

import numpy as np
import soundfile
from huggingface_hub import hf_hub_download
from transformers import AutoTokenizer, WhisperFeatureExtractor

import strop

REPOSITORY = "Xenova/whisper-tiny"
PROMPT = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
MOST_TOKENS = 224


def decode(decoder, heard, ids, end):
    """The likeliest token at each step. The first step also computes the keys and values of what was heard."""
    caches = [info for info in decoder.inputs if info.name.startswith("past_key_values")]
    past = {info.name: np.zeros((1, info.shape[1], 0, info.shape[3]), info.dtype) for info in caches}
    for step in range(MOST_TOKENS):
        inputs = {
            "input_ids": np.int64([ids]),
            "encoder_hidden_states": heard,
            "use_cache_branch": np.array([step > 0]),
        }
        outputs = dict(zip((info.name for info in decoder.outputs), decoder.run(inputs | past), strict=True))
        for name in past:
            if step == 0 or ".decoder." in name:
                past[name] = outputs[name.replace("past_key_values", "present")]
        ids = [int(outputs["logits"][0, -1].argmax())]
        if ids == [end]:
            return
        yield ids[0]


def main(path):
    tokenizer, extractor = (
        AutoTokenizer.from_pretrained(REPOSITORY),
        WhisperFeatureExtractor.from_pretrained(REPOSITORY),
    )
    sound, rate = soundfile.read(path, dtype="float32", always_2d=True)
    if rate != extractor.sampling_rate:
        sys.exit(f"{path} has {rate} samples a second; convert it to {extractor.sampling_rate}")
    encoder = strop.Session(hf_hub_download(REPOSITORY, "onnx/encoder_model.onnx"))
    decoder = strop.Session(hf_hub_download(REPOSITORY, "onnx/decoder_model_merged.onnx"))
    for start in range(0, len(sound), extractor.n_samples):
        clip = sound[start : start + extractor.n_samples].mean(axis=1)
        heard = encoder.run(extractor(clip, sampling_rate=rate, return_tensors="np").input_features)[0]
        ids = decode(decoder, heard, tokenizer.convert_tokens_to_ids(PROMPT), tokenizer.eos_token_id)
        print(tokenizer.decode(list(ids), skip_special_tokens=True).strip())


if __name__ == "__main__":
    main(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__)
