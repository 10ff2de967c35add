"""What a peer hands to the runner, and how it is timed."""

import os
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

import torch

from cases import Case

# Without a GPU the scripts still run, which is how to try a change to them.
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
DTYPES = {
    "f16": torch.float16,
    "f32": torch.float32,
    "f64": torch.float64,
    "cf32": torch.complex64,
    "cf64": torch.complex128,
}
PAUSE_CYCLES = 10_000  # for each step: about 5 µs
CORES = len(os.sched_getaffinity(0))
T = TypeVar("T")


def device_name() -> str:
    return torch.cuda.get_device_name() if DEVICE == "cuda" else "cpu"


def synchronize() -> None:
    if DEVICE == "cuda":
        torch.cuda.synchronize()


def make_way() -> None:
    """Leaves the device idle, and its memory to the other peers."""
    synchronize()
    torch.cuda.empty_cache()
    if DEVICE == "cpu":
        time.sleep(0.1)  # OpenBLAS's threads spin for about this long


def in_parallel(work: Callable[[T], object], items: Iterable[T]) -> None:
    """For compiling ahead. What fails here fails again, and is reported, when it is measured."""
    with ThreadPoolExecutor(CORES) as pool:
        for item in items:
            pool.submit(work, item)


class Random:
    """Arrays of a case's dtype, the same for every peer."""

    def __init__(self, case: Case) -> None:
        self.dtype, self.generator = DTYPES[case.dtype], torch.Generator(DEVICE).manual_seed(1)

    def normal(self, *shape: int) -> torch.Tensor:
        return torch.randn(*shape, dtype=self.dtype, device=DEVICE, generator=self.generator)

    def uniform(self, low: float, high: float, *shape: int) -> torch.Tensor:
        return low + (high - low) * torch.rand(
            *shape, dtype=self.dtype.to_real(), device=DEVICE, generator=self.generator
        )

    def positive_definite(self, size: int, *batch: int) -> torch.Tensor:
        g = self.normal(*batch, size, size)
        return (g @ g.mH / size + torch.eye(size, device=DEVICE)).contiguous()


@dataclass
class Variant:
    label: str
    step: Callable[[], object]
    answer: Callable[[], Sequence[torch.Tensor]]
    wait: Callable[[], object] = synchronize
    is_graph: bool = False


def eager(label: str, run: Callable[[], Sequence[torch.Tensor]]) -> Variant:
    """A step is one call, and the answer is the last call's."""
    last: list[torch.Tensor] = []

    def step() -> None:
        last[:] = run()

    return Variant(label, step, lambda: last)


def graphed(label: str, enqueue: Callable[[], Sequence[torch.Tensor]]) -> Variant:
    """Capture `enqueue` once; a step is one replay of the CUDA graph."""
    stream = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        enqueue()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        answer = enqueue()
    # `enqueue` owns buffers that the graph points to, so the variant keeps it alive.
    return Variant(label, graph.replay, lambda: (answer, enqueue)[0], is_graph=True)


def wall_seconds(variant: Variant, steps: int) -> float:
    start = time.perf_counter()
    for _ in range(steps):
        variant.step()
    variant.wait()
    return time.perf_counter() - start


def device_seconds(variant: Variant, steps: int) -> float:
    """Python takes longer to launch a small graph than the GPU to run it, so launches queue behind a pause."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(PAUSE_CYCLES * (steps + 10))
    start.record()
    for _ in range(steps):
        variant.step()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1e3


def step_us(variant: Variant) -> float:
    """Median time per step over five bursts of back-to-back steps, each about 10 ms.

    A step of over 20 ms is timed three times, and one of over 100 ms once.
    """

    def burst(steps: int) -> float:
        return (device_seconds if variant.is_graph else wall_seconds)(variant, steps) / steps

    burst(1)
    once = burst(1)
    if once > 0.1:
        return once * 1e6
    if once > 0.02:
        return statistics.median([once, burst(1), burst(1)]) * 1e6
    steps = max(1, min(500, int(0.01 / once)))
    return statistics.median(burst(steps) for _ in range(5)) * 1e6
