"""Fetches the models that the libraries do not ship with, and makes the pages and the recording."""

import os
import shutil
import textwrap
import wave
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image, ImageDraw, ImageFont

from benchmarks.applications.jobs import SENTENCES

VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
EMBEDDER = ("onnx/model.onnx", "config.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json")
RATE = 16_000


def prepare(folder):
    """With STROP_MODELS set, a photograph joins the pages and a recorded word joins the speech."""
    real = Path(os.environ["STROP_MODELS"], "inputs") if "STROP_MODELS" in os.environ else None
    for suffix in ("", ".json"):
        shutil.copy(hf_hub_download("rhasspy/piper-voices", VOICE + suffix), folder / f"voice.onnx{suffix}")
    (folder / "embedder").mkdir()
    for name in EMBEDDER:
        shutil.copy(hf_hub_download("Xenova/all-MiniLM-L6-v2", name), folder / "embedder")
    for number in range(len(SENTENCES)):
        _page(number).save(folder / f"page{number:02}.png")
    if real:
        Image.open(real / "grace_hopper.bmp").save(folder / "page01.png")
    np.save(folder / "speech.npy", _speech(folder, real))


def _page(number):
    """A few sentences, slightly askew, on a page of its own size."""
    page = Image.new("RGB", (640 + 48 * number, 420 + 64 * (number % 4)), "ivory")
    text = "\n".join(textwrap.wrap(" ".join((SENTENCES * 2)[number : number + 4]), 44))
    ImageDraw.Draw(page).multiline_text((30, 30), text, "black", ImageFont.load_default(26), spacing=18)
    return page.rotate(number % 3 - 1, Image.Resampling.BICUBIC, fillcolor="ivory")


def _speech(folder, real):
    """About half a minute of Piper's speech at 16 kHz, with pauses and a little noise."""
    from piper import PiperVoice, SynthesisConfig

    voice, settings = PiperVoice.load(folder / "voice.onnx"), SynthesisConfig(noise_scale=0.0, noise_w_scale=0.0)
    parts = []
    for chunk in voice.synthesize(" ".join(SENTENCES[:6]), settings):
        sound = chunk.audio_float_array
        parts.append(np.interp(np.arange(0, len(sound), chunk.sample_rate / RATE), np.arange(len(sound)), sound))
    if real:
        with wave.open(str(real / "yes.wav")) as recording:
            parts.insert(1, np.frombuffer(recording.readframes(recording.getnframes()), "<i2") / 32768)
    sound = np.concatenate([np.pad(part, RATE // 2) for part in parts])
    return (sound + np.random.default_rng(0).normal(0, 0.003, len(sound))).astype(np.float32)
