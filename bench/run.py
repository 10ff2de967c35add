"""Time the product and its peers on a GPU: python3 run.py RESULTS.jsonl [--peers a,b] [SUITE or CASE]...

Appends one line per peer, case and variant. table.py prints the best of them.

Each peer has a process of its own. They all start and compile at once. After that only one works at a time, so
whatever is timed has the GPU and the host to itself.
"""

import argparse
import importlib
import json
import multiprocessing
import time
import warnings
from collections.abc import Iterator
from multiprocessing.connection import Connection
from types import ModuleType

from cases import Case, select

Row = dict[str, object]


def measure(module: ModuleType, case: Case) -> Iterator[Row]:
    import harness
    import problems

    given = problems.inputs(case)
    for make in module.variants(case, given):
        row: Row = {"device": harness.device_name()}
        try:
            variant = make()
            row |= {"variant": variant.label, "us": round(harness.step_us(variant), 2)}
            row["error"] = round(problems.error(case, given, list(variant.answer())), 3)
        except Exception as failure:
            row["failed"] = str(failure)[:400]
        yield row


def serve(peer: str, ahead: list[Case], pipe: Connection) -> None:
    """Answers each case with its rows, and says None whenever it is idle. A broken context ends it."""
    warnings.simplefilter("ignore")
    import harness

    module = importlib.import_module(f"peer_{peer}")
    if hasattr(module, "compile_ahead"):
        module.compile_ahead(ahead)
    pipe.send(None)
    while case := pipe.recv():
        for row in measure(module, case):
            pipe.send(row)
        harness.make_way()
        pipe.send(None)


class Worker:
    """A peer's process, which is started again if it crashes or hangs."""

    def __init__(self, peer: str, ahead: list[Case]) -> None:
        self.peer = peer
        self.start(ahead)

    def start(self, ahead: list[Case]) -> None:
        self.pipe, theirs = multiprocessing.Pipe()
        spawn = multiprocessing.get_context("spawn")
        self.process = spawn.Process(target=serve, args=(self.peer, ahead, theirs), daemon=True)
        self.process.start()
        theirs.close()

    def wait_until_ready(self) -> None:
        try:
            self.pipe.recv()
        except EOFError:
            raise SystemExit(f"the peer {self.peer} cannot start; --peers can leave it out") from None

    def rows(self, case: Case, patience_s: float) -> Iterator[Row]:
        self.pipe.send(case)
        try:
            while self.pipe.poll(patience_s):
                if (row := self.pipe.recv()) is None:
                    return
                yield row
            yield {"failed": f"no answer in {patience_s} s"}
        except EOFError:
            yield {"failed": "its process ended"}
        self.process.kill()
        self.process.join()
        self.start([])
        self.wait_until_ready()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results")
    parser.add_argument("cases", nargs="*")
    parser.add_argument("--peers", default="laplan,vendor,dx,torch,jax")
    parser.add_argument("--patience", type=float, default=30, help="the seconds that one variant may take")
    args = parser.parse_intermixed_args()
    cases, start = select(args.cases), time.monotonic()
    workers = [Worker(peer, cases) for peer in args.peers.split(",")]
    for worker in workers:
        worker.wait_until_ready()
        print(f"{worker.peer} is ready after {time.monotonic() - start:.1f} s", flush=True)
    with open(args.results, "a") as out:
        for case in cases:
            spent = []
            for worker in workers:
                start = time.monotonic()
                for row in worker.rows(case, args.patience):
                    print(json.dumps({"case": case.name, "peer": worker.peer, **row}), file=out, flush=True)
                spent.append(f"{worker.peer} {time.monotonic() - start:.2f} s")
            print(f"{case.name}:", ", ".join(spent), flush=True)
    for worker in workers:
        worker.process.kill()


if __name__ == "__main__":
    main()
