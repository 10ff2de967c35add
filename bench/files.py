"""Times reading and writing array files beside NumPy: python3 bench/files.py [BACKEND]

Laplan's times are `load_ms` and `save_ms` of its report, so they include the copy into or out of the back end's
memory, and its count of numbers that are not finite. The files are in the system's cache.
"""

import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from command import report

PLAN = 'Plan(sizes: { "n": 1 }, inputs: { "x": (shape: ["n"]) }, steps: { "y": Expr("-x") }, outputs: ["y"])'
ROUNDS = 3


def milliseconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return (time.perf_counter() - start) * 1e3


def load(path: Path) -> object:
    return np.load(path) if path.suffix == ".npy" else np.load(path)["x"]


def main() -> None:
    x = np.random.default_rng(1).normal(size=2**25)
    print("| 256 MiB | Laplan, ms | NumPy, ms |\n|---|--:|--:|")
    for suffix, save in [("npy", partial(np.save, arr=x)), ("npz", partial(np.savez, x=x))]:
        rounds = []
        for _ in range(ROUNDS):
            with tempfile.TemporaryDirectory() as folder:
                plan, given, answer = (Path(folder, name) for name in ("plan.ron", f"x.{suffix}", f"y.{suffix}"))
                plan.write_text(PLAN)
                saving, loading = milliseconds(partial(save, given)), milliseconds(partial(load, given))
                ours = report(plan, "--backend", *(sys.argv[1:] or ["auto"]), "-i", f"x={given}", "-o", answer)
                rounds.append([ours["load_ms"], loading, ours["save_ms"], saving])
        medians = [statistics.median(times) for times in zip(*rounds, strict=True)]
        print("| Reading .{0} | {1:.0f} | {2:.0f} |\n| Writing .{0} | {3:.0f} | {4:.0f} |".format(suffix, *medians))


if __name__ == "__main__":
    main()
