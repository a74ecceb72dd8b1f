"""`python -m fuzz`: check generated kernels, and exit with 1 if one fails."""

import argparse
import os
from pathlib import Path

from tlx.targets import DEFAULT_TARGET, TARGETS

from fuzz.campaign import Campaign
from fuzz.outcome import FAILED
from fuzz.program import generate


def seeds(text: str) -> list[int]:
    parts = [part.partition(":") for part in text.split(",")]
    return [n for first, _, end in parts for n in range(int(first), int(end or int(first) + 1))]


def main() -> int:
    parser = argparse.ArgumentParser("python -m fuzz", description=__doc__)
    add = parser.add_argument
    add("--seeds", type=seeds, default="0:3200", help="seeds and ranges, as in 7,100:200")
    add("--target", choices=list(TARGETS), default=DEFAULT_TARGET, help="the GPU to write for")
    add("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="worker processes")
    add("--seconds", type=float, default=float("inf"), help="start nothing after this time")
    add("--out", type=Path, default="build/fuzz", help="the folder for failing programs")
    add("--shrink", type=int, default=8, help="how many failures to shrink at most")
    add("--with", dest="needed", action="append", default=[], help="only seeds with this feature")
    add("--without", action="append", default=[], help="skip seeds with this feature")
    add("--no-gpu", action="store_true", help="only simulate and compile")
    add("--coverage", action="store_true", help="also count the programs with each feature")
    add("--print", action="store_true", help="print the programs, and run nothing")
    args = parser.parse_args()
    if args.print:
        print(*(generate(seed, args.target).source for seed in args.seeds), sep="\n")
        return 0
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")  # The workers fill the cores.
    limits = args.jobs, args.seconds, not args.no_gpu, args.shrink
    campaign = Campaign(args.out, *limits, args.needed, args.without, args.target)
    campaign.run(args.seeds)
    if args.coverage:
        print(campaign.coverage())
    print(campaign.summary())
    return int(bool(campaign.having(FAILED)) or not campaign.results)


if __name__ == "__main__":
    raise SystemExit(main())
