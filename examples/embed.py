"""Ranks sentences by how close their meaning is to the first one's. Needs `pip install tokenizers`.

python examples/embed.py "A man plays a guitar." "The market fell." "Someone is making music."
"""

import sys

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import strop

REPOSITORY = "Xenova/all-MiniLM-L6-v2"


def embed(session, tokenizer, sentences):
    """A unit vector for each sentence: the mean over its tokens."""
    encodings = tokenizer.encode_batch(sentences)
    ids, mask = np.int64([e.ids for e in encodings]), np.int64([e.attention_mask for e in encodings])
    (hidden,) = session.run({"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)})
    sums = (hidden * mask[..., None]).sum(axis=1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def main(sentences):
    if len(sentences) < 2:
        sys.exit(__doc__)
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_padding()  # to the longest sentence
    with strop.Session(hf_hub_download(REPOSITORY, "onnx/model.onnx")) as session:
        vectors = embed(session, tokenizer, sentences)
    for similarity, sentence in sorted(zip(vectors[1:] @ vectors[0], sentences[1:], strict=True), reverse=True):
        print(f"{similarity:5.2f}  {sentence}")


if __name__ == "__main__":
    main(sys.argv[1:])
