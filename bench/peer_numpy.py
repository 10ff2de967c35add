"""Times the CPU back end beside the best of NumPy and SciPy, on the same inputs and the same cores.

    python bench/cpu.py [--dtype f64] [--sizes 8 64 512] [--pipelines invdet cholsolve lusolve]

The peers are timed twice: with BLAS's own threads, and with one BLAS thread and the batch split over a pool.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.linalg
from numpy.typing import NDArray

ROOT = Path(__file__).resolve().parents[1]
LAPLAN = os.environ.get("LAPLAN", ROOT / "target/release/laplan")
CORES = len(os.sched_getaffinity(0))
DTYPES = {"f32": "float32", "f64": "float64", "cf32": "complex64", "cf64": "complex128"}

Array = NDArray[Any]
Peer = Callable[..., object]


def lapack(names: str, a: Array) -> list[Any]:
    return list(scipy.linalg.get_lapack_funcs(names.split(), (a,)))


def getri_loop(a: Array) -> list[tuple[Array, float]]:
    getrf, getri = lapack("getrf getri", a)
    results = []
    for matrix in a:
        # The transpose is column-major, which saves LAPACK a transposing copy.
        lu, pivots, _ = getrf(matrix.T)
        log_abs = np.log(abs(lu.diagonal())).sum()
        results.append((getri(lu, pivots, lwork=64 * len(lu), overwrite_lu=True)[0].T, log_abs))
    return results


def getrs_loop(a: Array, b: Array) -> list[Array]:
    getrf, getrs = lapack("getrf getrs", a)
    return [getrs(*getrf(matrix.T)[:2], vector, trans=1)[0] for matrix, vector in zip(a, b, strict=True)]


def posv_loop(a: Array, b: Array) -> list[Array]:
    (posv,) = lapack("posv", a)
    return [posv(matrix.T, vector, lower=True)[1].conj() for matrix, vector in zip(a, b.conj(), strict=True)]


def numpy_invdet(a: Array) -> object:
    return np.linalg.inv(a), np.linalg.slogdet(a)


def numpy_solve(a: Array, b: Array) -> Array:
    return np.linalg.solve(a, b[..., None])


def scipy_definite(a: Array, b: Array) -> object:
    return scipy.linalg.solve(a, b[..., None], assume_a="pos", check_finite=False)


def scipy_general(a: Array, b: Array) -> object:
    return scipy.linalg.solve(a, b[..., None], assume_a="gen", check_finite=False)


PEERS: dict[str, dict[str, Peer]] = {
    "invdet": {"numpy inv, slogdet": numpy_invdet, "scipy getri": getri_loop},
    "cholsolve": {"numpy solve": numpy_solve, "scipy solve": scipy_definite, "scipy posv": posv_loop},
    "lusolve": {"numpy solve": numpy_solve, "scipy solve": scipy_general, "scipy getrs": getrs_loop},
}


def inputs(pipeline: str, dtype: str, batch: int, n: int) -> dict[str, Array]:
    random = np.random.default_rng(n)

    def normal(*shape: int) -> Array:
        return random.normal(size=shape) + (1j * random.normal(size=shape) if dtype.startswith("c") else 0)

    a = normal(batch, n, n)
    if pipeline == "cholsolve":
        a = a @ a.mT.conj() / n + np.eye(n)
    arrays = {"a": a} if pipeline == "invdet" else {"a": a, "b": normal(batch, n)}
    return {name: array.astype(DTYPES[dtype]) for name, array in arrays.items()}


def median_us(work: Callable[[], Any]) -> float:
    """As `laplan bench` does: the median of five bursts of about 10 ms."""

    def burst(rounds: int) -> float:
        start = time.perf_counter()
        for _ in range(rounds):
            work()
        return (time.perf_counter() - start) * 1e6 / rounds

    burst(1)
    rounds = max(1, int(10_000 / burst(1)))
    return statistics.median(burst(rounds) for _ in range(5))


def time_peers(pipeline: str, file: str, pooled: bool) -> dict[str, float]:
    arrays = list(np.load(file).values())
    if not pooled:
        return {name: median_us(partial(peer, *arrays)) for name, peer in PEERS[pipeline].items()}
    shares = [np.array_split(array, min(CORES, len(array))) for array in arrays]
    with ThreadPoolExecutor(CORES) as pool:

        def shared(peer: Peer) -> None:
            list(pool.map(peer, *shares))

        return {f"{name}, pool": median_us(partial(shared, peer)) for name, peer in PEERS[pipeline].items()}


def report(command: list[Any], **environment: str) -> dict[str, Any]:
    """Each contestant has a process to itself, so that no idle thread of another is still spinning."""
    return json.loads(subprocess.check_output(command, env=os.environ | environment))


def check(given: dict[str, Array], file: str) -> None:
    """A time counts only for a right answer."""
    with np.load(file) as saved:
        a = given["a"]
        x, b = (saved["x"][..., None], given["b"][..., None]) if "b" in given else (saved["inverse"], np.eye(len(a[0])))
    allowed = 10 * len(a[0]) * np.finfo(a.dtype).eps * abs(a).max() * abs(x).max(axis=(1, 2), keepdims=True)
    if not (abs(a @ x - b) <= allowed).all():
        sys.exit("laplan's answer is wrong")


def row(pipeline: str, dtype: str, batch: int, n: int) -> str:
    with tempfile.TemporaryDirectory() as folder:
        given, file, answer = inputs(pipeline, dtype, batch, n), f"{folder}/in.npz", f"{folder}/out.npz"
        np.savez(file, allow_pickle=False, **given)
        peers = [sys.executable, __file__, "--pipelines", pipeline, "--peers", file]
        times = report(peers) | report([*peers, "--pooled"], OPENBLAS_NUM_THREADS="1")
        ours = [LAPLAN, "bench", ROOT / f"plans/{pipeline}.ron", "--backend", "cpu", "--dtype", dtype, "--json"]
        us = report([*ours, "--input", file, "--output", answer])["us"]
        check(given, answer)
    best = min(times, key=times.__getitem__)
    return f"| {pipeline} | {n} | {batch} | {us:.0f} | {times[best]:.0f} | {best} | {times[best] / us:.2f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--dtype", choices=DTYPES, default="f64")
    parser.add_argument("--sizes", type=int, nargs="+", default=[8, 64, 512])
    parser.add_argument("--pipelines", choices=PEERS, nargs="+", default=list(PEERS))
    parser.add_argument("--batch", type=int, help="by default about 2²⁰ elements, and at least a matrix a core")
    parser.add_argument("--peers", help=argparse.SUPPRESS)
    parser.add_argument("--pooled", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.peers:
        print(json.dumps(time_peers(options.pipelines[0], options.peers, options.pooled)))
        return

    print(f"{options.dtype}, {CORES} cores, NumPy {np.__version__}, SciPy {scipy.__version__}\n")
    print("| pipeline | n | batch | laplan µs | best peer µs | peer | ratio |\n|---|--:|--:|--:|--:|---|--:|")
    for pipeline in options.pipelines:
        for n in options.sizes:
            print(row(pipeline, options.dtype, options.batch or max(CORES, 2**20 // n**2), n), flush=True)


if __name__ == "__main__":
    main()
