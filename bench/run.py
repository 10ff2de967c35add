"""Time the product and its peers on a GPU: python3 run.py RESULTS.jsonl [--peers a,b] [SUITE or CASE]...

Appends one line per peer, case and variant. table.py prints the best of them.
"""

import argparse
import importlib
import json
import subprocess
import sys
import warnings

from cases import select


def measure(peer: str, results: str, names: list[str]) -> None:
    warnings.simplefilter("ignore")
    import torch

    import harness
    import problems

    module = importlib.import_module(f"peer_{peer}")
    device = torch.cuda.get_device_name() if harness.DEVICE == "cuda" else "cpu"
    for case in select(names):
        given = problems.inputs(case)
        for make in module.variants(case, given):
            row: dict[str, object] = {"case": case.name, "peer": peer, "device": device}
            try:
                variant = make()
                row |= {"variant": variant.label, "us": round(harness.step_us(variant), 2), **variant.notes}
                row["error"] = round(problems.error(case, given, list(variant.answer())), 3)
            except Exception as failure:
                row["failed"] = str(failure)[:400]
            with open(results, "a") as out:
                print(json.dumps(row), file=out)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results")
    parser.add_argument("cases", nargs="*")
    parser.add_argument("--peers", default="laplan,vendor,dx,torch,jax")
    args = parser.parse_intermixed_args()
    peers = args.peers.split(",")
    if len(peers) == 1:
        return measure(peers[0], args.results, args.cases)
    for peer in peers:  # a process each, so that one peer's crash costs only its own rows
        subprocess.run([sys.executable, __file__, args.results, "--peers", peer, *args.cases])


if __name__ == "__main__":
    main()
