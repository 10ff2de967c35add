"""Times starting a plan on a GPU, with an empty cache of kernels and then a warm one: python3 bench/start.py CASE..."""

import os
import sys
import tempfile

from cases import select
from command import PLANS, report


def main() -> None:
    print("| case | launches | making a context, ms | cold, ms | warm, ms |\n|---|--:|--:|--:|--:|")
    for case in select(sys.argv[1:]):
        sizes = ",".join(f"{name}={value}" for name, value in case.sizes.items())
        arguments = [f"{PLANS}/{case.pipeline}.ron", "--backend", "cuda", "--dtype", case.dtype, "--size", sizes]
        with tempfile.TemporaryDirectory() as os.environ["XDG_CACHE_HOME"]:
            cold, warm = report(*arguments), report(*arguments)
        times = f"{warm['context_ms']:.0f} | {cold['prepare_ms']:,.0f} | {warm['prepare_ms']:.1f}"
        print(f"| {case.name} | {warm['launches']} | {times} |", flush=True)


if __name__ == "__main__":
    main()
