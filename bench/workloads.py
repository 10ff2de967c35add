"""The inner loops in plans/, each written once for PyTorch and JAX, and their inputs.

Sizes that `Case.sizes` leaves out are the plan's own. Inputs are well conditioned, and stay so however often a
step is repeated on its own results.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch

from cases import Case
from harness import DEVICE, Random

Array: TypeAlias = Any  # a PyTorch tensor or a JAX array
State: TypeAlias = tuple[Array, ...]


@dataclass(frozen=True)
class Library:
    """What PyTorch and JAX spell differently."""

    xp: Any
    device: str | None
    lu: Callable[[Array], State]  # factors, 0-based swaps, and whatever else `lu_solve` needs
    lu_solve: Callable[[State, Array], Array]
    cholesky: Callable[[Array], State]  # the factor, and which items failed
    solve_lower: Callable[[Array, Array], Array]
    product: Callable[[Array, Array], Array]  # of tiny matrices
    subtract_product: Callable[[Array, Array, Array], Array]  # a - b * c, which may overwrite a
    put: Callable[[Array, Any, Array], Array]  # a[index] = value, which may overwrite a
    repeat: Callable[[int, Callable[[Any, State], State], State], State]
    repeat_while: Callable[[int, Callable[[State], tuple[State, Array]], State], State]  # at least once

    def eye(self, n: int, like: Array) -> Array:
        return self.xp.eye(n, dtype=like.dtype, device=self.device)

    def log_det(self, lu: State) -> Array:
        xp, diagonal = self.xp, self.xp.linalg.diagonal(lu[0])
        swaps = (lu[1] != xp.arange(diagonal.shape[-1], device=self.device)).sum(-1)
        return xp.log(diagonal + 0j).sum(-1) + xp.asarray(swaps, dtype=xp.float64) * (1j * math.pi)


def afqmc(lib: Library, phi: Array, trial: Array, half_step: Array, cholesky: Array, x: Array, dt: Array) -> State:
    # Walkers are held as rows here, so that a product with a shared matrix is one gemm.
    xp, rows = lib.xp, phi.mT
    lu = lib.lu(rows @ trial.conj())
    green = (lib.lu_solve(lu, rows).mT @ trial.conj().mT).mT
    # The Cholesky vectors are real, and two real products cost half a complex one.
    fields, flat = 1j * xp.sqrt(dt) * x, cholesky.reshape(len(cholesky), -1)
    v = (fields.real @ flat + 1j * (fields.imag @ flat)).reshape(len(x), *half_step.shape)
    p = taylor = rows @ half_step.mT
    for order in range(6, 0, -1):
        taylor = p + taylor @ v.mT / order
    return green, lib.log_det(lu), (taylor @ half_step.mT).mT


def slater_sweep(lib: Library, psi: Array, proposed: Array, uniform: Array) -> State:
    xp, n = lib.xp, psi.shape[-1]
    wide, eye = xp.asarray(psi, dtype=xp.float64), lib.eye(n, psi)
    lu = lib.lu(wide)
    fresh = xp.asarray(lib.lu_solve(lu, xp.broadcast_to(lib.eye(n, wide), psi.shape)), dtype=psi.dtype)

    def move(r: Array, state: State) -> State:
        inverse, ratios = state
        t = (proposed[:, r, None, :] @ inverse)[:, 0]
        ratio = t[:, r]
        accept = uniform[:, r] < ratio * ratio
        row = xp.where(accept[:, None], (t - eye[r]) / ratio[:, None], 0.0)
        inverse = lib.subtract_product(inverse, inverse[:, :, r, None] + 0, row[:, None, :])
        return inverse, lib.put(ratios, (slice(None), r), ratio)

    # No move reads `psi` or `log_det`, so those are updated once, after the sweep.
    inverse, ratios = lib.repeat(n, move, (fresh, xp.zeros_like(uniform)))
    accepted = uniform < ratios * ratios
    psi = xp.where(accepted[..., None], proposed, psi)
    log_det = lib.log_det(lu) + xp.log(xp.asarray(xp.where(accepted, ratios, 1.0), dtype=xp.complex128)).sum(-1)
    return psi, inverse, log_det, xp.amax(abs(psi @ inverse - eye), (-2, -1))


def dyson(lib: Library, h: Array, projector: Array, weight: Array, sigma: Array, beta: Array, mu: Array) -> State:
    xp, adjoint = lib.xp, projector.conj().mT
    omega = (2 * xp.arange(len(sigma), dtype=beta.dtype, device=lib.device) + 1) * math.pi / beta
    # Both contractions are arranged as large gemms, and not a million tiny ones.
    embedded = xp.einsum("wab,kabij->kwij", sigma, xp.einsum("kia,kbj->kabij", adjoint, projector))
    lu = lib.lu((1j * omega[:, None, None] + mu) * lib.eye(h.shape[-1], h) - h[:, None] - embedded)
    g = lib.lu_solve(lu, xp.broadcast_to(adjoint[:, None], (len(h), len(sigma), *adjoint.shape[1:])))
    return (xp.einsum("kai,kwib->wab", weight[:, None, None] * projector, g),)


def gp(lib: Library, x: Array, y: Array, length: Array, variance: Array, noise: Array) -> State:
    xp, n = lib.xp, y.shape[-1]
    distance2 = sum((x[:, :, None, d] - x[:, None, :, d]) ** 2 for d in range(x.shape[-1]))
    kernel = variance[:, None, None] * xp.exp(distance2 * (-0.5 / length**2)[:, None, None])

    def attempt(state: State) -> tuple[State, Array]:
        jitter = state[0]
        lower, failed = lib.cholesky(kernel + (noise + jitter)[:, None, None] * lib.eye(n, y))
        return (xp.where(failed, xp.clip(10 * jitter, 1e-8), jitter), lower), failed.any()

    _, lower = lib.repeat_while(4, attempt, (xp.zeros_like(noise),))
    v = lib.solve_lower(lower, y[..., None])[..., 0]
    return (-0.5 * ((v * v).sum(-1) + n * math.log(2 * math.pi)) - xp.log(xp.linalg.diagonal(lower)).sum(-1),)


def newton(lib: Library, y: Array, gamma: Array, tolerance: Array) -> State:
    xp, b, c = lib.xp, y[:, 1], y[:, 2]
    zero = xp.zeros_like(b)
    entries = [zero - 0.04, 1e4 * c, 1e4 * b, zero + 0.04, -1e4 * c - 6e7 * b, -1e4 * b, zero, 6e7 * b, zero]
    lu = lib.lu(lib.eye(3, y) - gamma * xp.stack(entries, -1).reshape(-1, 3, 3))

    def iterate(state: State) -> tuple[State, Array]:
        start, dy = state
        guess = start + dy
        a, b, c = guess[:, 0], guess[:, 1], guess[:, 2]
        slow, fast = 1e4 * b * c - 0.04 * a, 3e7 * b * b
        delta = lib.lu_solve(lu, (gamma * xp.stack([slow, -slow - fast, fast], -1) - dy)[..., None])[..., 0]
        return (start, dy + delta), (abs(delta) > tolerance * (abs(guess) + 1e-6)).any()

    for _ in range(2):
        y = y + lib.repeat_while(50, iterate, (y, xp.zeros_like(y)))[1]
    return (y,)


def kalman_track(lib: Library, z: Array, f: Array, q: Array, h: Array, r: Array, x: Array, p: Array) -> State:
    xp, product = lib.xp, lib.product

    def advance(t: Array, state: State) -> State:
        x, p, track = state
        # Covariances are symmetric, which puts the shared matrix on the right, where the product is one gemm.
        x, p = product(x, f.mT), product(product(p, f.mT).mT, f.mT) + q
        seen, hp = xp.isfinite(z[t]).all(-1), product(p, h.mT).mT
        innovation = xp.where(seen[:, None], z[t] - product(x, h.mT), 0.0)
        lower, _ = lib.cholesky(product(hp, h.mT) + r)
        solved = lib.solve_lower(lower, xp.concatenate([hp, innovation[..., None]], -1))
        change = (solved[:, :, :-1, None] * solved[:, :, None, :]).sum(1)
        x = x + change[..., -1]
        return x, xp.where(seen[:, None, None], p - change[..., :-1], p), lib.put(track, t, x)

    return lib.repeat(len(z), advance, (x, p, xp.empty((len(z), *x.shape), dtype=x.dtype, device=lib.device)))


STEPS: dict[str, Callable[..., State]] = {
    step.__name__: step for step in (afqmc, slater_sweep, dyson, gp, newton, kalman_track)
}


def inputs(case: Case) -> list[torch.Tensor]:
    """In the order of `case.inputs`."""
    random, n, batch = Random(case), case.n, case.batch
    normal, uniform, real = random.normal, random.uniform, random.dtype.to_real()

    def scalar(value: float) -> torch.Tensor:
        return torch.tensor(value, dtype=real, device=DEVICE)

    def eye(size: int) -> torch.Tensor:
        return torch.eye(size, dtype=random.dtype, device=DEVICE)

    match case.pipeline:
        case "afqmc":
            m, fields = case.sizes["m"], case.sizes["fields"]
            trial, half_step = normal(m, n) / m**0.5, eye(m) - 0.01 * random.positive_definite(m)
            cholesky = uniform(-1, 1, fields, m, m) / m**0.5
            phi = trial + 0.2 * normal(batch, m, n) / m**0.5
            return [phi, trial, half_step, cholesky, normal(batch, fields), scalar(1e-4)]
        case "slater_sweep":
            # Chances lie near 0.64 and thresholds far from it, so that rounding decides no move.
            psi = eye(n) + 0.2 * normal(batch, n, n) / n**0.5
            proposed = 0.8 * normal(batch, n, 1).sign() * psi + 0.2 * normal(batch, n, n) / n**0.5
            return [psi, proposed, 0.54 + 0.44 * normal(batch, n).sign()]
        case "dyson":
            sigma, weight = (
                0.1 * normal(case.sizes["frequencies"], 3, 3) - 0.5j * eye(3),
                uniform(0.5, 1.5, batch) / batch,
            )
            projector = eye(n)[:3] + 0.1 * normal(batch, 3, n)
            return [random.positive_definite(n, batch), projector, weight, sigma, scalar(10), scalar(1)]
        case "gp":
            parameters = [uniform(0.2, 0.4, batch), uniform(0.5, 2, batch), uniform(0.1, 0.2, batch)]
            return [uniform(0, 3, batch, n, 2), normal(batch, n), *parameters]
        case "newton":
            # The fast species starts in balance, so that the first step takes as many iterations as later ones.
            c = uniform(0.05, 0.3, batch)
            b = (((1e4 * c) ** 2 + 4.8e6 * (1 - c)).sqrt() - 1e4 * c) / 6e7
            return [torch.stack([1 - b - c, b, c], -1), scalar(0.01), scalar(1e-10)]
        case "kalman_track":
            m = n // 2
            z = torch.where(uniform(0, 1, 50, batch, m) < 0.05, torch.nan, normal(50, batch, m))
            f = eye(n) + torch.diag(eye(n - m).diagonal(), m)
            return [z, f, 0.01 * eye(n), eye(n)[:m], eye(m), normal(batch, n), eye(n).repeat(batch, 1, 1)]
    raise ValueError(case.pipeline)


def error(case: Case, answer: list[torch.Tensor], expected: State) -> torch.Tensor:
    """Each output's largest difference from the step in double precision, over its largest element."""
    errors = []
    for name, got, want in zip(case.outputs, answer, expected, strict=True):
        difference, scale = got - want, want.abs().max()
        if name in ("log_det", "log_overlap"):  # whose phases are equal only modulo 2 pi
            difference = difference.exp() - 1
        if name in ("log_det", "log_overlap", "drift"):  # which may be all but zero
            scale = scale.clamp(min=1)
        errors.append(difference.abs().max() / scale)
    return torch.stack(errors)
