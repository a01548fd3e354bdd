"""Batch inference on Dask's distributed scheduler. Needs `pip install distributed`.

    python examples/dask_batch.py model.tflite inputs.npy outputs.npz [--tuning FILE] [--scheduler ADDRESS]

The first axis of inputs.npy counts the samples. Workers need Strop, but neither the model nor the tuning file:
both travel inside the pickled session.
"""

import argparse

import numpy as np
from distributed import Client, LocalCluster

import strop


def run_chunk(session, samples):
    return [session.run(sample) for sample in samples]


def infer(client, session, samples, chunk):
    """One array for each of the model's outputs, with a row for each sample."""
    # Each worker unpickles the session once, and its tasks then share it.
    shared = client.scatter(session, broadcast=True, hash=False)
    chunks = [samples[start : start + chunk] for start in range(0, len(samples), chunk)]
    futures = [client.submit(run_chunk, shared, each, pure=False) for each in chunks]
    results = [outputs for each in client.gather(futures) for outputs in each]
    return [np.stack(column) for column in zip(*results, strict=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("inputs", help="a .npy file of samples for the model's one input")
    parser.add_argument("outputs", help="the .npz file to write")
    parser.add_argument("--tuning", help="a file from `strop tune --number-of-threads 1`")
    parser.add_argument("--scheduler", help="a running scheduler (default: start a cluster on loopback)")
    parser.add_argument("--workers", type=int, help="processes of the local cluster (default: one for each CPU)")
    parser.add_argument("--chunk", type=int, default=32, help="samples in each task")
    arguments = parser.parse_args()
    samples = np.load(arguments.inputs)
    # Dask supplies the parallelism, so each run keeps to one thread.
    with strop.Session(arguments.model, threads=1, tuning=arguments.tuning) as session:
        cluster = arguments.scheduler or LocalCluster(
            n_workers=arguments.workers, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        )
        with Client(cluster) as client:
            outputs = infer(client, session, samples, arguments.chunk)
        if not arguments.scheduler:
            cluster.close()
        np.savez(arguments.outputs, **{info.name: array for info, array in zip(session.outputs, outputs, strict=True)})
    print(f"Wrote the outputs of {len(samples)} samples to {arguments.outputs}")


if __name__ == "__main__":
    main()
