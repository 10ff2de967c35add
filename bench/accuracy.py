"""Prints Laplan's errors beside LAPACK's, as the table of docs/accuracy.md, and fails if one is ten times worse.

usage: accuracy.py cpu|cuda [--sizes 24,260] [--dtypes f64,f32]

The cells are those of the first dtype, and the worst ratio is over all of them.
It needs NumPy and SciPy, and a long double that is wider than a double. LAPLAN names the binary.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import product, repeat
from pathlib import Path

import numpy as np
import scipy.linalg as sl
from numpy import ndarray

DTYPES = {"f64": "float64", "f32": "float32", "cf64": "complex128", "cf32": "complex64"}
KINDS = ["Gaussian", "graded", "kernel", "nearly singular", "badly scaled"]
ALLOWED_RATIO = 10
BINARY = os.environ.get("LAPLAN", Path(__file__).parents[1] / "target/release/laplan")


def matrices(dtype: np.dtype, n: int, definite: bool) -> ndarray:
    """One matrix of each kind."""
    random, limits = np.random.default_rng(n), np.finfo(dtype)
    g = random.normal(size=(n, n)) + (1j * random.normal(size=(n, n)) if dtype.kind == "c" else 0)
    u, _, vh = np.linalg.svd(g)
    base = g @ g.conj().T / n + np.eye(n) if definite else g
    grades = np.geomspace(1, limits.eps ** (1 / 4), n)
    x = np.sort(random.random(n))
    phase = np.exp(5j * x) if dtype.kind == "c" else np.ones(n)
    kernel = np.outer(phase, phase.conj()) * np.exp(-((x[:, None] - x) ** 2) / 0.09) + limits.eps**0.5 * np.eye(n)
    singular = u * np.geomspace(1, 1000 * limits.eps, n) @ (u.conj().T if definite else vh)
    rows, columns = 2.0 ** random.integers(-limits.maxexp // 8, limits.maxexp // 8, (2, n))
    scaled = rows[:, None] * base * (rows if definite else columns)
    a = np.stack([base, grades[:, None] * base * grades, kernel, singular, scaled])
    return ((a + a.mT.conj()) / 2 if definite else a).astype(dtype)


def wide(a: ndarray) -> ndarray:
    return a.astype(np.result_type(a, np.float64 if np.finfo(a.dtype).bits == 32 else np.longdouble))


def norm(a: ndarray) -> float:
    return abs(a).sum(0).max()


def lapack(name: str, a: ndarray, *arguments: ndarray, lower: bool | None = None) -> ndarray:
    return sl.get_lapack_funcs(name, (a,))(a, *arguments, **({} if lower is None else {"lower": lower}))[0]


def eliminate(a: ndarray) -> tuple[ndarray, float]:
    """The inverse and log |det|, in the wider precision, which LAPACK does not have."""
    n, log_det = len(a), 0.0
    both = np.hstack([wide(a), np.eye(n)])
    for j in range(n):
        pivot = j + int(abs(both[j:, j]).argmax())
        both[[j, pivot]] = both[[pivot, j]]
        log_det += np.log(abs(both[j, j]))
        both[j] /= both[j, j]
        both[j + 1 :, j:] -= np.outer(both[j + 1 :, j], both[j, j:])
    for j in reversed(range(n)):
        both[j, n:] -= both[j, j + 1 : n] @ both[j + 1 :, n:]
    return both[:, n:], log_det


@dataclass
class Problem:
    """A matrix, with right-hand sides and its accurate inverse."""

    a: ndarray
    b: ndarray
    inverse: ndarray
    log_det: float

    def forward(self, x: ndarray) -> float:
        return norm(x - self.inverse) / norm(self.inverse)

    def left(self, x: ndarray) -> float:
        return norm(x @ self.a - np.eye(len(x))) / norm(x) / norm(self.a)

    def right(self, x: ndarray) -> float:
        return norm(self.a @ x - np.eye(len(x))) / norm(x) / norm(self.a)

    def backward(self, x: ndarray) -> float:
        x = x.reshape(len(x), -1)
        b = self.b[:, : x.shape[1]]
        return norm(self.a @ x - b) / (norm(self.a) * norm(x) + norm(b))

    def determinant(self, x: ndarray) -> float:
        """As a backward error: the least change of the matrix that explains it, to first order."""
        error = max(0, abs(x - self.log_det) - np.spacing(abs(float(x))))
        return error / abs(self.inverse).max(0).sum() / norm(self.a)

    def factored(self, product: ndarray, *orthonormal: ndarray) -> float:
        losses = [abs(q.conj().T @ q - np.eye(len(q))).max() for q in orthonormal]
        return max([norm(product - self.a) / norm(self.a), *losses])

    def lu(self, factors: ndarray, pivots: ndarray) -> float:
        product = (np.tril(factors, -1) + np.eye(len(factors))) @ np.triu(factors)
        for row, other in reversed(list(enumerate(pivots - 1))):
            product[[row, other]] = product[[other, row]]
        return self.factored(product)


@dataclass
class Row:
    """`$` in a step or output is the row's own prefix, and `$a` its own input, so that rows share no work."""

    title: str
    kind: str
    steps: str
    outputs: list[str]
    lapack: Callable[[ndarray, ndarray], tuple]
    error: Callable[..., float]
    judged: bool = True


def getri(a: ndarray, _: ndarray) -> tuple:
    return (lapack("getri", *sl.lu_factor(a)),)


def potri(a: ndarray, _: ndarray) -> tuple:
    x = lapack("potri", sl.cholesky(a, lower=True), lower=True)
    return (np.tril(x) + np.tril(x, -1).conj().T,)


def getrf(a: ndarray, _: ndarray) -> tuple:
    factors, pivots = sl.lu_factor(a)
    return factors, pivots + 1


LU, CHOLESKY = '"$f": Getrf(a: "$a"), ', '"$f": Potrf(a: "$a"), '
GETRI = LU + '"$": Getri(lu: "$f")'
# fmt: off
ROWS = [
    Row("`Getri`, forward", "general", GETRI, ["$"], getri, Problem.forward),
    Row("`Getri`, XA − I", "general", GETRI, ["$"], getri, Problem.left, judged=False),
    Row("`Getri`, AX − I", "general", GETRI, ["$"], getri, Problem.right, judged=False),
    Row("`Potri`, forward", "definite", CHOLESKY + '"$": Potri(factor: "$f")', ["$"], potri, Problem.forward),
    Row("`Trtri`, forward", "triangle", '"$": Trtri(a: "$a", uplo: Lower)', ["$"],
        lambda a, b: (lapack("trtri", a, lower=True),), Problem.forward),
    Row("`Getrf`", "general", '"$": Getrf(a: "$a")', ["$.factors", "$.pivots"], getrf, Problem.lu),
    Row("`Getrs`", "general", LU + '"$": Getrs(lu: "$f", b: "b[..., 0]", rhs: Vector)', ["$"],
        lambda a, b: (sl.lu_solve(sl.lu_factor(a), b[:, 0]),), Problem.backward),
    Row("`Logdet`", "general", LU + '"$": Logdet(factor: "$f")', ["$.log_abs"],
        lambda a, b: (np.log(abs(wide(sl.lu_factor(a)[0].diagonal()))).sum(),), Problem.determinant),
    Row("`Potrf`", "definite", '"$": Potrf(a: "$a")', ["$"],
        lambda a, b: (sl.cholesky(a, lower=True),), lambda p, x: p.factored(x @ x.conj().T)),
    Row("`Potrs`", "definite", CHOLESKY + '"$": Potrs(factor: "$f", b: "b")', ["$"],
        lambda a, b: (sl.cho_solve(sl.cho_factor(a, lower=True), b),), Problem.backward),
    Row("`Trsv`", "triangle", '"$": Trsv(a: "$a", b: "b[..., 0]", uplo: Lower)', ["$"],
        lambda a, b: (sl.solve_triangular(a, b[:, 0], lower=True),), Problem.backward),
    Row("`Trsm`", "triangle", '"$": Trsm(a: "$a", b: "b", uplo: Lower)', ["$"],
        lambda a, b: (sl.solve_triangular(a, b, lower=True),), Problem.backward),
    Row("`Qr`", "general", '"$": Qr(a: "$a")', ["$.q", "$.r"],
        lambda a, b: sl.qr(a), lambda p, q, r: p.factored(q @ r, q)),
    Row("`Gesvd`", "general", '"$": Gesvd(a: "$a")', ["$.u", "$.s", "$.vh"],
        lambda a, b: sl.svd(a, lapack_driver="gesvd"), lambda p, u, s, vh: p.factored(u * s @ vh, u, vh.T)),
    Row("`Eigh`", "definite", '"$": Eigh(a: "$a")', ["$.values", "$.vectors"],
        lambda a, b: sl.eigh(a, driver="ev"), lambda p, w, v: p.factored(v * w @ v.conj().T, v)),
    Row("`@`, `Einsum`", "general", '"$": Expr("$a @ b")', ["$"],
        lambda a, b: (a @ b,), lambda p, x: norm(x - wide(p.a) @ p.b) / norm(p.a) / norm(p.b)),
]
# fmt: on


def solve(backend: str, dtype: str, inputs: dict[str, ndarray]) -> dict[str, ndarray]:
    """Every row's outputs, from one run."""
    declared = ", ".join(f'"{name}": (shape: {list(array.shape)})' for name, array in inputs.items())
    steps = ", ".join(row.steps.replace("$", f"r{at}") for at, row in enumerate(ROWS))
    outputs = [name.replace("$", f"r{at}") for at, row in enumerate(ROWS) for name in row.outputs]
    plan = f"Plan(dtype: {dtype}, inputs: {{{declared}}}, steps: {{{steps}}}, outputs: {json.dumps(outputs)})"
    with tempfile.TemporaryDirectory() as name:
        text, given, found = (Path(name) / file for file in ["plan.ron", "in.npz", "out.npz"])
        text.write_text(plan)
        np.savez(given, allow_pickle=False, **inputs)
        command = [BINARY, text, "--backend", backend, "--input", given, "--output", found]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return dict(np.load(found))


def measure(backend: str, dtype: str, n: int) -> ndarray:
    """Errors in epsilons, by row, by kind of matrix, and ours and then LAPACK's."""
    element = np.dtype(DTYPES[dtype])
    operands = {"general": matrices(element, n, False), "definite": matrices(element, n, True)}
    operands["triangle"] = np.stack([sl.cholesky(a, lower=True) for a in operands["definite"]])
    b = np.random.default_rng(0).normal(size=(len(KINDS), n, 8)).astype(element)
    found = solve(backend, dtype, {"b": b} | {f"r{at}a": operands[row.kind] for at, row in enumerate(ROWS)})
    errors = np.empty((len(ROWS), len(KINDS), 2))

    def judge(item: int) -> None:
        problems = {kind: Problem(a[item], b[item], *eliminate(a[item])) for kind, a in operands.items()}
        for at, row in enumerate(ROWS):
            problem = problems[row.kind]
            ours = [found[name.replace("$", f"r{at}")][item] for name in row.outputs]
            for which, results in enumerate([ours, row.lapack(problem.a, problem.b)]):
                errors[at, item, which] = row.error(problem, *(x if x.dtype.kind == "i" else wide(x) for x in results))

    with ThreadPoolExecutor() as pool:
        list(pool.map(judge, range(len(KINDS))))
    return errors / np.finfo(element).eps


def ratios(errors: ndarray) -> ndarray:
    return np.nan_to_num(errors[..., 0] / np.maximum(errors[..., 1], 1), nan=np.inf)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backend", choices=["cpu", "cuda"])
    parser.add_argument("--sizes", default="24,260")
    parser.add_argument("--dtypes", default=",".join(DTYPES))
    arguments = parser.parse_args()
    sizes, dtypes = [int(n) for n in arguments.sizes.split(",")], arguments.dtypes.split(",")
    with ProcessPoolExecutor() as pool:
        measured = list(pool.map(measure, repeat(arguments.backend), *zip(*product(dtypes, sizes), strict=True)))
    errors = np.reshape(measured, (len(dtypes), len(sizes), len(ROWS), len(KINDS), 2))

    print(f"| operation | n | {' | '.join(KINDS)} | worst ratio |\n|{'---|' * (len(KINDS) + 3)}")
    misses = []
    for (at, row), (size, n) in product(enumerate(ROWS), enumerate(sizes)):
        cells = " | ".join(f"{ours:.2g} / {theirs:.2g}" for ours, theirs in errors[0, size, at])
        print(f"| {row.title} | {n} | {cells} | {ratios(errors[:, size, at]).max():.2g} |")
        for dtype, kind in np.argwhere(row.judged & (ratios(errors[:, size, at]) > ALLOWED_RATIO)):
            misses.append(f"{row.title} in {dtypes[dtype]} at n = {n}, {KINDS[kind]}: {errors[dtype, size, at, kind]}")
    if misses:
        sys.exit("\n".join([f"More than {ALLOWED_RATIO} times LAPACK's error:", *misses]))


if __name__ == "__main__":
    main()
