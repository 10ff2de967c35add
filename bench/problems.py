"""Inputs for a case, and the check that a peer's answer is right."""

from collections.abc import Callable
from types import ModuleType

import torch

import workloads
from cases import Case
from harness import DEVICE, Random
from torch_library import library
from workloads import Array

EINSUM = "bij,bkj->bik"


def inputs(case: Case) -> list[torch.Tensor]:
    """Row-major device arrays, the same for every peer."""
    if case.is_workload:
        return workloads.inputs(case)
    random, n, m, batch = Random(case), case.n, case.n // 2, case.batch
    normal, positive_definite = random.normal, random.positive_definite

    def triangle() -> torch.Tensor:
        return (normal(batch, n, n).tril(-1) / n + torch.eye(n, device=DEVICE)).contiguous()

    match case.pipeline:
        case "invdet" | "svd" | "qr":
            return [normal(batch, n, n)]
        case "lusolve":
            return [normal(batch, n, n), normal(batch, n)]
        case "cholsolve":
            return [positive_definite(n, batch), normal(batch, n)]
        case "trsv":
            return [triangle(), normal(batch, n)]
        case "trsm":
            return [triangle(), normal(batch, n, n)]
        case "potri":
            return [triangle()]
        case "eigh":
            g = normal(batch, n, n)
            return [(g + g.mH).contiguous()]
        case "einsum":
            return [normal(batch, n, n), normal(batch, n, n)]
        case "permute":
            return [normal(batch, n, n, n)]
        case "kalman":
            model = [normal(n, n) / n**0.5, positive_definite(n), normal(m, n), positive_definite(m)]
            return [normal(batch, n), positive_definite(n, batch), normal(batch, m), *model]
    raise ValueError(case.pipeline)


def kalman(
    xp: ModuleType, cholesky: Callable[[Array], Array], solve_lower: Callable[[Array, Array], Array], *given: Array
) -> list[Array]:
    """One predict and update with its log-likelihood, for any NumPy-like namespace."""
    x, p, z, f, q, h, r = given
    x = x @ f.mT
    p = f @ p @ f.mT.conj() + q
    hp = h @ p
    lower = cholesky(hp @ h.mT.conj() + r)
    w = solve_lower(lower, hp)
    v = solve_lower(lower, (z - x @ h.mT)[..., None])
    loglik = -0.5 * (v.conj() * v).sum((-2, -1)) - xp.log(xp.linalg.diagonal(lower).real).sum(-1)
    return [x + (w.mT.conj() @ v)[..., 0], p - w.mT.conj() @ w, loglik]


def kalman_by_gain(*given: torch.Tensor) -> list[torch.Tensor]:
    """The same step by other arithmetic than any contender's, so that none has an error of 0 for being the truth."""
    x, p, z, f, q, h, r = given
    x, p = f @ x[..., None], f @ (p @ f.mH) + q
    spread, innovation = h @ (p @ h.mH) + r, z[..., None] - h @ x
    solved = torch.linalg.solve(spread, torch.cat([h @ p, innovation], -1))
    change = (p @ h.mH) @ solved
    loglik = -0.5 * ((innovation[..., 0].conj() * solved[..., -1]).sum(-1) + torch.linalg.slogdet(spread)[1])
    return [x[..., 0] + change[..., -1], p - change[..., :-1], loglik]


def norm(t: torch.Tensor) -> torch.Tensor:
    return t.reshape(len(t), -1).norm(dim=1)


def error(case: Case, given: list[torch.Tensor], answer: list[torch.Tensor]) -> float:
    """The worst scaled residual of any item and any output, in units of epsilon; NaN for a wrong determinant."""
    wide = torch.complex128 if case.is_complex else torch.float64
    epsilon = torch.finfo(given[0].dtype).eps
    if case.is_workload:
        widened = (t.to(torch.promote_types(t.dtype, torch.float64)) for t in given)
        return workloads.error(case, answer, workloads.STEPS[case.pipeline](library(), *widened)).max().item() / epsilon
    a, eye = given[0].to(wide), torch.eye(case.n, device=DEVICE)
    match case.pipeline:
        case "invdet":
            inverse, (sign, size) = answer[0].to(wide), torch.linalg.slogdet(a)
            condition = norm(a) * norm(inverse)
            residual = torch.minimum(norm(a @ inverse - eye), norm(inverse @ a - eye)) / condition
            logs = answer[1]
            off = (torch.exp(logs - size) - sign).abs() if logs.is_complex() else (logs - size).abs()
            residual[~(off <= 10 * epsilon * (condition + size.abs() * case.n))] = torch.nan
        case "cholsolve" | "lusolve" | "trsv":
            x = answer[0].to(wide)
            residual = norm((a * x[:, None, :]).sum(-1) - given[1]) / (norm(a) * norm(x))
        case "svd":
            u, s, vh = (t.to(wide) for t in answer)
            skew = torch.maximum(norm(u.mH @ u - eye), norm(vh @ vh.mH - eye)) / case.n**0.5
            residual = torch.maximum(norm(u * s[:, None, :] @ vh - a) / norm(a), skew)
        case "trsm":
            x = answer[0].to(wide)
            residual = norm(a @ x - given[1]) / (norm(a) * norm(x)) * case.n**0.5
        case "potri":
            inverse, whole = answer[0].to(wide), a @ a.mH
            residual = norm(whole @ inverse - eye) / (norm(whole) * norm(inverse)) * case.n**0.5
        case "qr":
            q, r = (t.to(wide) for t in answer)
            skew = norm(q.mH @ q - eye) / case.n**0.5
            residual = torch.maximum((norm(q @ r - a) + norm(r.tril(-1))) / norm(a), skew)
        case "eigh":
            values, vectors = (t.to(wide) for t in answer)
            skew = norm(vectors.mH @ vectors - eye) / case.n**0.5
            residual = torch.maximum(norm(a @ vectors - vectors * values[:, None, :]) / norm(a), skew)
        case "einsum":
            b = given[1].to(wide)
            residual = norm(answer[0] - torch.einsum(EINSUM, a, b)) / (norm(a) * norm(b))
        case "permute":
            residual = norm(answer[0] - given[0].permute(0, 3, 2, 1))
        case "kalman":
            expected = kalman_by_gain(*(t.to(wide) for t in given))
            residual = torch.stack(
                [(got - want).abs().max() / want.abs().max() for got, want in zip(answer, expected, strict=True)]
            )
    return residual.max().item() / epsilon
