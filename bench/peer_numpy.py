"""NumPy and SciPy, for the CPU: with BLAS's own threads, and with one each and the batch shared over a pool."""

import functools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import scipy.linalg
import torch
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from cases import Case
from harness import CORES, Variant

Array = NDArray[Any]
Answer = Array | Sequence[Any]  # a loop is not charged for stacking its items
BLAS, POOL = ThreadpoolController().select(internal_api="openblas"), ThreadPoolExecutor(CORES)


def lapack(names: str, a: Array) -> list[Any]:
    return list(scipy.linalg.get_lapack_funcs(names.split(), (a,)))


def getri_loop(a: Array) -> Sequence[Answer]:
    getrf, getri = lapack("getrf getri", a)
    results = []
    for matrix in a:
        # The transpose is column-major, which saves LAPACK a transposing copy.
        lu, pivots, _ = getrf(matrix.T)
        log_abs = np.log(abs(lu.diagonal())).sum()
        results.append((getri(lu, pivots, lwork=64 * len(lu), overwrite_lu=True)[0].T, log_abs))
    return list(zip(*results, strict=True))


def getrs_loop(a: Array, b: Array) -> Sequence[Answer]:
    getrf, getrs = lapack("getrf getrs", a)
    return [[getrs(*getrf(matrix.T)[:2], vector, trans=1)[0] for matrix, vector in zip(a, b, strict=True)]]


def posv_loop(a: Array, b: Array) -> Sequence[Answer]:
    (posv,) = lapack("posv", a)
    return [[posv(matrix.T, vector, lower=True)[1].conj() for matrix, vector in zip(a, b.conj(), strict=True)]]


def numpy_solve(a: Array, b: Array) -> Sequence[Answer]:
    return [np.linalg.solve(a, b[..., None])[..., 0]]


def scipy_solve(structure: str) -> Callable[[Array, Array], Sequence[Answer]]:
    return lambda a, b: [scipy.linalg.solve(a, b[..., None], assume_a=structure, check_finite=False)[..., 0]]


WAYS: dict[str, dict[str, Callable[..., Sequence[Answer]]]] = {
    "invdet": {"inv": lambda a: [np.linalg.inv(a), np.linalg.slogdet(a)[1]], "getri": getri_loop},
    "cholsolve": {"solve": numpy_solve, "scipy": scipy_solve("pos"), "posv": posv_loop},
    "lusolve": {"solve": numpy_solve, "scipy": scipy_solve("gen"), "getrs": getrs_loop},
    "svd": {"numpy": np.linalg.svd, "scipy": functools.partial(scipy.linalg.svd, check_finite=False)},
    "eigh": {"numpy": np.linalg.eigh, "scipy": functools.partial(scipy.linalg.eigh, driver="evd", check_finite=False)},
    "qr": {"numpy": np.linalg.qr, "scipy": functools.partial(scipy.linalg.qr, check_finite=False)},
    "einsum": {"matmul": lambda a, b: [a @ b.mT]},
}


def variants(case: Case, given: list[torch.Tensor]) -> Iterator[Callable[[], Variant]]:
    def variant(label: str, threads: int) -> Variant:
        BLAS.limit(limits=CORES if threads == 1 else 1)
        shares = [np.array_split(tensor.numpy(), threads) for tensor in given]
        last: list[Sequence[Answer]] = []

        def step() -> None:
            last[:] = (map if threads == 1 else POOL.map)(WAYS[case.pipeline][label], *shares)

        def answer() -> list[torch.Tensor]:
            return [torch.from_numpy(np.concatenate(parts)) for parts in zip(*last, strict=True)]

        return Variant(f"{label}, pool of {threads}", step, answer)

    for label in WAYS.get(case.pipeline, {}):
        for threads in {1, min(CORES, case.batch)}:
            yield functools.partial(variant, label, threads)
