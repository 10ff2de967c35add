"""The product, through its Python package, with default options on the same arrays as the peers."""

from collections.abc import Callable, Iterator, Sequence

import laplan
import torch

from cases import Case
from command import PLANS
from harness import DEVICE, Variant, in_parallel

ENTRIES = {"slater_sweep": ["recompute", "sweep", "main"]}


def prepare(case: Case) -> laplan.Run:
    return laplan.load(PLANS / f"{case.pipeline}.ron").prepare(sizes=case.sizes, dtype=case.dtype, backend=DEVICE)


def compile_ahead(cases: list[Case]) -> None:
    """Fills the cache of kernels."""
    in_parallel(lambda case: prepare(case).close(), cases)


def variants(case: Case, given: list[torch.Tensor]) -> Iterator[Callable[[], Variant]]:
    def variant() -> Variant:
        run, entries = prepare(case), ENTRIES.get(case.pipeline, ["main"])
        first = run(entries[0], **dict(zip(case.inputs, given, strict=True)))
        for entry in entries[1:]:
            first |= run(entry)

        def step() -> None:
            for entry in entries:
                run.replay(entry)

        def answer() -> Sequence[torch.Tensor]:
            """That of the last step, or of the first if steps start from each other's state."""
            run.check()
            return [first[name] if case.carries else run.read(name) for name in case.outputs]

        return Variant("default", step, answer, is_graph=DEVICE == "cuda")

    yield variant
