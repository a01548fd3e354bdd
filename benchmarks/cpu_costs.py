"""CpuAcc's other figures: call overhead, activation memory, idle workers and oversubscription.

python -m benchmarks.cpu_costs
"""

import statistics
import subprocess
import sys
import time
import timeit
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import strop
from benchmarks.speed_set import SPEED_SET, load_case
from strop.runtime.cpu.executable import NativeExecutable
from strop.runtime.cpus import usable_cpus

THROUGHPUT = """import sys, strop
from benchmarks.cpu_costs import load_case, runs_per_second
case = load_case(sys.argv[1])
session = strop.Session(case.path)
print(flush=True)
input()
print(runs_per_second(session, case.inputs))"""


def one_operator_microseconds():
    network = strop.Network()
    network.output(network.add("RELU", network.input("x", (1, 16))))
    session, x = strop.Session(network), np.ones((1, 16), np.float32)
    return statistics.median(timeit.repeat(lambda: session.run(x), number=10000, repeat=9)) * 100


def arena_over_peak(case):
    with strop.Session(case.path, shapes=case.shapes) as session:
        parts = [e for e in session.engine.programs[0].executables if isinstance(e, NativeExecutable)]
        return sum(part.arena_bytes for part in parts) / sum(part.code.peak_live_bytes for part in parts)


def runs_per_second(session, inputs, seconds=2):
    count, end = 0, time.perf_counter() + seconds
    while time.perf_counter() < end:
        session.run(inputs)
        count += 1
    return count / seconds


def in_two_processes(name):
    command = [sys.executable, "-c", THROUGHPUT, name]
    children = [subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    for child in children:
        child.stdout.readline()
    for child in children:
        print(file=child.stdin, flush=True)
    return sum(float(child.communicate()[0]) for child in children)


def print_sharing(case):
    first, second = strop.Session(case.path), strop.Session(case.path)
    alone = runs_per_second(first, case.inputs)
    time.sleep(0.1)
    before = time.process_time()
    time.sleep(1)
    print(f"CPU used while idle: {time.process_time() - before:.2%} of a core")
    crowded = runs_per_second(strop.Session(case.path, threads=4 * usable_cpus()), case.inputs)
    with ThreadPoolExecutor(2) as callers:
        together = sum(callers.map(lambda session: runs_per_second(session, case.inputs), (first, second)))
    print(f"throughput against one session on {usable_cpus()} threads:")
    print(f"  four times as many threads {crowded / alone:.2f}")
    print(f"  two sessions at once {together / alone:.2f}")
    print(f"  two processes at once {in_two_processes(case.name) / alone:.2f}")


def main():
    print(f"Session.run on one operator: {one_operator_microseconds():.1f} us")
    print_sharing(load_case("mobilenet_v2_224_i8"))
    ratios = {name: arena_over_peak(load_case(name)) for name in SPEED_SET}
    worst = max(ratios, key=ratios.get)
    print(f"arena over the largest set of live tensors: at most {ratios[worst]:.2f} ({worst})")


if __name__ == "__main__":
    main()
