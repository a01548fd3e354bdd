"""python -m benchmarks.fuzz: the exit status is 1 if there are findings, whose files are kept."""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.fuzz.campaign import SOUND, campaign, mutated
from benchmarks.fuzz.targets import TARGETS


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"of {', '.join(TARGETS)} (default: all)")
    parser.add_argument("--cases", type=int, default=100_000, help="in all (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=0, help="that of the first case")
    parser.add_argument("--generate", type=int, default=60, metavar="N", help="whole models of each format")
    parser.add_argument("--examples", type=Path, metavar="FOLDER", help="more models to damage; see harvest.py")
    parser.add_argument("--keep", type=Path, default=Path("build/fuzz"), metavar="FOLDER", help="for the findings")
    args = parser.parse_args()
    chosen, found = {name: TARGETS[name] for name in args.targets or TARGETS}, 0
    print(f"{'':8}" + "".join(f"{title:>10}" for title in ("cases", *SOUND, "findings")), flush=True)
    for name, target in chosen.items():
        cases = round(args.cases * target.share / sum(each.share for each in chosen.values()))
        with tempfile.TemporaryDirectory() as folder:
            examples = target.examples(args.generate, Path(folder))
            given = sorted(args.examples.glob(f"*.{name}")) if args.examples else []
            examples += [(path.suffix, path.read_bytes()) for path in given]
            counts, findings = campaign(target, examples, range(args.seed, args.seed + cases), Path(folder))
        print(f"{name:8}" + "".join(f"{n:10}" for n in (cases, *(counts[s] for s in SOUND), len(findings))), flush=True)
        for seed, finding in findings.items():
            suffix, data = mutated(target, examples, seed)
            args.keep.mkdir(parents=True, exist_ok=True)
            (path := args.keep / f"{name}-{seed}{suffix}").write_bytes(data)
            print(f"  {path}: {finding}", flush=True)
        found += len(findings)
    return int(found > 0)


if __name__ == "__main__":
    sys.exit(main())
