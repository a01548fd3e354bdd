"""The jobs. Each uses a library as its own manual does, and knows nothing of Strop.

python -m benchmarks.applications.jobs JOB FOLDER COUNT runs one on the inputs in FOLDER, and leaves its result there.
A job returns what must be equal, such as text and timestamps, and the numbers that must be close.
"""

import pickle
import sys
import time
from pathlib import Path

import numpy as np

SENTENCES = (
    "The ferry leaves at seven.",
    "A cold wind came down from the hills, and the harbour emptied.",
    "Please send the invoice for March to the accounts office.",
    "How long does it take to boil an egg?",
    "The committee met twice, heard eleven witnesses, and published its report before the summer recess.",
    "Turn left at the second set of lights.",
    "She kept bees for forty years and was stung only once.",
    "Rain is expected in the north by Thursday evening, clearing slowly from the west.",
    "Our warehouse ships 1,250 parcels a day.",
    "Nobody had told the gardener that the house was sold.",
    "If the warning light stays on, stop the engine and check the oil.",
    "Good morning!",
)


def piper(folder, count):
    """Speaks sentences. The voice's noise is off, so that two runs can be compared."""
    from piper import PiperVoice, SynthesisConfig

    voice, settings = PiperVoice.load(folder / "voice.onnx"), SynthesisConfig(noise_scale=0.0, noise_w_scale=0.0)
    sounds = [chunk.audio_float_array for text in SENTENCES[:count] for chunk in voice.synthesize(text, settings)]
    return [len(sound) for sound in sounds], np.concatenate(sounds)


def rapidocr(folder, count):
    """Reads pages of several sizes."""
    from rapidocr_onnxruntime import RapidOCR

    reader = RapidOCR()
    lines = [line for page in sorted(folder.glob("page*.png"))[:count] for line in reader(page)[0] or ()]
    return [text for _, text, _ in lines], np.array([score for _, _, score in lines])


def fastembed(folder, count):
    """Embeds documents in one batch, then finds the nearest to each of many queries."""
    from fastembed import TextEmbedding

    model = TextEmbedding("sentence-transformers/all-MiniLM-L6-v2", specific_model_path=str(folder / "embedder"))
    documents = np.array(list(model.embed(SENTENCES)))
    questions = [" ".join(text.split()[start:]) for text in SENTENCES[:count] for start in range(3)]
    queries = np.array([next(iter(model.query_embed(text))) for text in questions * count])
    return (queries @ documents.T).argmax(axis=1).tolist(), np.concatenate([documents, queries])


def faster_whisper(folder, count):
    """Finds the speech in a recording, which it gives to the model in large batches."""
    from faster_whisper.vad import VadOptions, get_speech_timestamps, get_vad_model

    sound = np.tile(np.load(folder / "speech.npy"), count)
    spans = get_speech_timestamps(sound, VadOptions(min_silence_duration_ms=300))
    return spans, get_vad_model()(sound[: 512 * 500])


def silero_vad(folder, count):
    """Finds the speech in a recording, 32 ms at a time."""
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    model, sound = load_silero_vad(onnx=True), torch.from_numpy(np.tile(np.load(folder / "speech.npy"), count))
    return get_speech_timestamps(sound, model), model.audio_forward(sound[: 512 * 500], 16000).numpy()


JOBS = {
    "piper-tts": piper,
    "rapidocr-onnxruntime": rapidocr,
    "fastembed": fastembed,
    "faster-whisper": faster_whisper,
    "silero-vad": silero_vad,
}


def main():
    name, folder, count = sys.argv[1:]
    start = time.perf_counter()
    exact, numbers = JOBS[name](Path(folder), int(count))
    seconds = time.perf_counter() - start
    engine = sys.modules["onnxruntime"].InferenceSession.__module__.partition(".")[0]
    peak = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024
    Path(folder, "result.pickle").write_bytes(pickle.dumps((engine, seconds, peak, exact, numbers)))


if __name__ == "__main__":
    main()
