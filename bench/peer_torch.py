"""torch.linalg on cuSOLVER and on MAGMA, eager and as a CUDA graph, with no error check that syncs."""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor, linalg

import workloads
from cases import Case
from harness import DEVICE, Variant, eager, graphed
from problems import EINSUM, kalman
from torch_library import library


def invdet(a: Tensor, eye: Tensor) -> list[Tensor]:
    lu, pivots, _ = linalg.lu_factor_ex(a.mT)
    return [linalg.lu_solve(lu, pivots, eye).mT, linalg.diagonal(lu).abs().log().sum(-1)]


def cholesky(a: Tensor) -> Tensor:
    return linalg.cholesky_ex(a)[0]


def solve_lower(lower: Tensor, b: Tensor) -> Tensor:
    return linalg.solve_triangular(lower, b, upper=False)


def cholsolve(a: Tensor, b: Tensor) -> list[Tensor]:
    lower = cholesky(a)
    return [linalg.solve_triangular(lower.mH, solve_lower(lower, b[..., None]), upper=True)[..., 0]]


def potri_by_solving(lower: Tensor, eye: Tensor) -> list[Tensor]:
    inverse = solve_lower(lower, eye)
    return [inverse.mH @ inverse]


PIPELINES: dict[str, Callable[..., Sequence[Tensor]]] = {
    "invdet": invdet,
    "cholsolve": cholsolve,
    "lusolve": lambda a, b: [linalg.solve_ex(a, b[..., None])[0][..., 0]],
    "trsv": lambda a, b: [solve_lower(a, b[..., None])[..., 0]],
    "trsm": lambda a, b: [solve_lower(a, b)],
    "potri": lambda a, _: [torch.cholesky_inverse(a)],
    "svd": lambda a: linalg.svd(a, full_matrices=False),
    "qr": linalg.qr,
    "eigh": linalg.eigh,
    "einsum": lambda a, b: [torch.einsum(EINSUM, a, b)],
    "permute": lambda a: [a.permute(0, 3, 2, 1).contiguous()],
    "kalman": lambda *given: kalman(torch, cholesky, solve_lower, *given),
}


def prefer(backend: str) -> None:
    if DEVICE == "cuda":
        torch.backends.cuda.preferred_linalg_library(backend)


def workload(case: Case, given: list[Tensor], graph: bool) -> Variant:
    """Each step starts from the last one's state, as the product's does. The answer is that of a first step."""
    prefer("cusolver" if graph else "default")
    state, lib = [tensor.clone() for tensor in given], library()

    def run() -> Sequence[Tensor]:
        results = workloads.STEPS[case.pipeline](lib, *state)
        for result, carried in case.carries:
            state[carried].copy_(results[result])
        return results

    variant = graphed("graph", run) if graph else eager("eager", run)

    def answer() -> Sequence[Tensor]:
        for tensor, first in zip(state, given, strict=True):
            tensor.copy_(first)
        variant.step()
        return variant.answer()

    return Variant(variant.label, variant.step, answer, is_graph=graph)


def variants(case: Case, given: list[Tensor]) -> Iterator[Callable[[], Variant]]:
    if case.is_workload:
        yield lambda: workload(case, given, graph=False)
        if DEVICE == "cuda":
            yield lambda: workload(case, given, graph=True)
        return
    if case.pipeline in ("invdet", "potri"):
        given = [*given, torch.eye(case.n, dtype=given[0].dtype, device=DEVICE).expand_as(given[0])]

    def on(backend: str, graph: bool = False) -> Variant:
        prefer(backend)
        return (graphed if graph else eager)("graph" if graph else backend, lambda: PIPELINES[case.pipeline](*given))

    if case.pipeline == "qr" and case.batch > 4096:
        return  # It forms Q a matrix at a time, which would take seconds. JAX does not.
    # A larger triangular solve may go to MAGMA, which cannot be captured.
    can_capture = DEVICE == "cuda" and case.n <= {"trsm": 512, "potri": 512, "kalman": 1024}.get(case.pipeline, case.n)
    is_short_qr = case.pipeline == "qr" and case.batch <= 16
    yield lambda: on("default")
    if case.pipeline == "potri":
        yield lambda: (graphed if can_capture else eager)("trsm-gemm", lambda: potri_by_solving(*given))
    if case.pipeline in ("invdet", "lusolve") and case.batch > 1:
        yield lambda: on("magma")
    if can_capture and (case.pipeline in ("kalman", "permute", "einsum", "trsm") or is_short_qr):
        yield lambda: on("cusolver", graph=True)
