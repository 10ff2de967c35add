"""What a peer hands to the runner, and how it is timed."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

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


def synchronize() -> None:
    if DEVICE == "cuda":
        torch.cuda.synchronize()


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
    own_us: float | None = None  # set by a program that times its own bursts
    notes: dict[str, float] = field(default_factory=dict)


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
    return Variant(label, graph.replay, lambda: (answer, enqueue)[0])


def step_us(variant: Variant) -> float:
    """Median wall time per step over five bursts of back-to-back steps, each about 10 ms.

    A step of over a tenth of a second is timed once.
    """

    def burst(steps: int) -> float:
        start = time.perf_counter()
        for _ in range(steps):
            variant.step()
        variant.wait()
        return (time.perf_counter() - start) / steps

    if variant.own_us is not None:
        return variant.own_us
    burst(1)
    once = burst(1)
    if once > 0.1:
        return once * 1e6
    steps = max(1, min(500, int(0.01 / once)))
    return statistics.median(burst(steps) for _ in range(5)) * 1e6
