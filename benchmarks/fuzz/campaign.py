"""Runs one target's cases in a child process, under a cap on memory and time. It needs Linux."""

import os
import random
import resource
import signal
import sys
import traceback
from collections import Counter
from pathlib import Path

import strop

EXTRA_BYTES = 512 << 20
"""Of address space, beyond what the child has when it starts."""
CPU_SECONDS = 20
"""For one case. A case that waits instead of computing has ten times as long on the clock."""
SOUND = ("refused", "read", "compiled", "ran")


def mutated(target, examples, seed):
    """The suffix and the bytes of one case."""
    rng = random.Random(seed)
    suffix, data = rng.choice(examples)
    mutation = rng.choice(target.mutations)
    for _ in range(rng.choice((1, 1, 2, 3))):
        try:
            data = mutation(rng, data)
        except (ValueError, IndexError):  # the last one left no structure to change
            break
    return suffix, data


def campaign(target, examples, seeds, folder):
    """The count of each sound outcome, and what went wrong for each other seed. A child that dies is replaced."""
    counts, findings, waiting = Counter(), {}, list(reversed(seeds))
    while waiting:
        reading, writing = os.pipe()
        if not (child := os.fork()):
            _work(target, examples, reversed(waiting), folder, writing)
        os.close(writing)
        with open(reading) as lines:
            outcomes = [line.rstrip("\n") for line in lines]
        if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
            outcomes.append("hang" if -status in (signal.SIGPROF, signal.SIGALRM) else f"crash with status {status}")
        for found in outcomes:
            seed = waiting.pop()
            if found in SOUND:
                counts[found] += 1
            else:
                findings[seed] = found
    return counts, findings


def _work(target, examples, seeds, folder, pipe):
    status = 1
    try:
        sys.stdout = sys.stderr = open(os.devnull, "w")  # noqa: SIM115 (it lasts as long as the process)
        confine()
        for seed in seeds:
            suffix, data = mutated(target, examples, seed)
            (path := folder / f"case{suffix}").write_bytes(data)
            signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
            signal.alarm(10 * CPU_SECONDS)
            os.write(pipe, f"{outcome(target, path)}\n".encode())
            path.unlink()
        status = 0
    finally:
        os._exit(status)


def confine():
    """Cap this process's memory, and let it leave no core dump."""
    cap = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize() + EXTRA_BYTES
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def outcome(target, path):
    """One of SOUND, or the exception and the line that raised it."""
    try:
        return target.use(path)
    except strop.Error:
        return "refused"
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        frame = next((frame for frame in reversed(frames) if "/strop/" in frame.filename), frames[-1])
        return (
            f"{type(error).__name__} at {frame.filename.rpartition('/strop/')[2]}:{frame.lineno}: {str(error)!a:.120}"
        )
