"""What calling a plan from Python costs, and how that compares with torch.linalg. It needs the `laplan` package.

python3 bench/from_python.py
"""

import itertools
import statistics
import time
from collections.abc import Callable

import laplan
import torch
from torch import Tensor, linalg

import peer_torch
from command import PLANS
from harness import Variant, step_us

BURST, SAMPLES = 200, 51


def prepare(plan: str, n: int, batch: int, check: bool) -> laplan.Run:
    return laplan.load(PLANS / f"{plan}.ron").prepare(sizes={"n": n, "batch": batch}, backend="cuda", check=check)


def host_us(step: Callable[[], object]) -> float:
    """As executor/examples/bound_step.rs measures it."""
    times = []
    for _ in range(SAMPLES):
        start = time.perf_counter()
        for _ in range(BURST):
            step()
        times.append((time.perf_counter() - start) * 1e6 / BURST)
        torch.cuda.synchronize()
    return statistics.median(times)


def host_times() -> None:
    run, a = prepare("invdet", 8, 64, check=False), torch.eye(8, dtype=torch.float64, device="cuda").repeat(64, 1, 1)
    many = itertools.cycle([a.clone() for _ in range(100)])
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.synchronize()
        print(f"Python: {host_us(lambda: run(a=a)):.2f} µs a call that makes its results")
        print(f"Python: {host_us(lambda: run(a=next(many))):.2f} µs a call whose input is always somewhere new")
        run.bind(a=a, inverse=torch.empty_like(a))
        print(f"Python: {host_us(run.replay):.2f} µs a step")
    run.check()


def compare(plan: str, n: int, batch: int) -> None:
    """Laplan waits and checks, as it does by default. PyTorch does neither, and has its fastest way."""
    eye = torch.eye(n, dtype=torch.float64, device="cuda")
    a, b = eye.new_empty(batch, n, n).normal_(), eye.new_empty(batch, n).normal_()
    ways: list[Callable[[], list[Tensor]]]
    if plan == "invdet":
        given, ways = {"a": a}, [lambda: peer_torch.invdet(a, eye), lambda: [linalg.inv_ex(a)[0], linalg.slogdet(a)[1]]]
    else:
        a = a @ a.mT / n + eye
        given = {"a": a, "b": b}
        ways = [lambda: peer_torch.cholsolve(a, b), lambda: [linalg.solve_ex(a, b[..., None])[0][..., 0]]]

    def time_us(step: Callable[[], object]) -> float:
        return step_us(Variant("", step, list))

    theirs = []
    for library in ("magma", "default"):
        peer_torch.prefer(library)
        theirs += [time_us(way) for way in ways]
    checked, unchecked = prepare(plan, n, batch, check=True), prepare(plan, n, batch, check=False)
    ours, expected = next(iter(checked(**given).values())), ways[0]()[0]
    difference = ((ours - expected).flatten(1).norm(dim=1) / expected.flatten(1).norm(dim=1)).max().item()
    if not difference < 1e-7:
        raise RuntimeError(f"{plan}: the answers differ by {difference}")
    best, times = min(theirs), [time_us(lambda: checked(**given)), time_us(lambda: unchecked(**given))]
    cells = " | ".join(f"{us:.1f} ({best / us:.1f}×)" for us in times)
    print(f"| {plan} | {n} | {batch} | {best:.1f} | {cells} |")


def main() -> None:
    torch.manual_seed(1)
    print(torch.cuda.get_device_name())
    host_times()
    print("| plan | n | batch | torch.linalg, µs | Laplan | with check=False |\n|---|---|---|---|---|---|")
    for (n, batch), plan in itertools.product([(8, 64), (32, 16384), (384, 64)], ["invdet", "cholsolve"]):
        compare(plan, n, batch)


if __name__ == "__main__":
    main()
