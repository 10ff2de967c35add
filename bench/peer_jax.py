"""The whole pipeline under jax.jit, which is XLA with its cuSOLVER calls and command buffers."""

import dataclasses
import functools
import os
from collections.abc import Callable, Iterator, Sequence

import jax
import jax.numpy as jnp
import torch
from jax import Array, lax
from jax.scipy import linalg

import workloads
from cases import Case
from harness import Variant, in_parallel, synchronize
from problems import EINSUM, inputs, kalman
from workloads import Library, State

# Read when the first array is made. PyTorch shares the GPU, to make inputs and check answers.
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
jax.config.update("jax_enable_x64", True)
jax.config.update("jax_default_matmul_precision", "highest")


def invdet(a: Array) -> list[Array]:
    lu, pivots = linalg.lu_factor(a)
    return [linalg.lu_solve((lu, pivots), jnp.eye(len(a), dtype=a.dtype)), jnp.log(abs(jnp.diag(lu))).sum()]


def cholesky(a: Array) -> Array:
    return lax.linalg.cholesky(a, symmetrize_input=False)


def solve_lower(lower: Array, b: Array) -> Array:
    return linalg.solve_triangular(lower, b, lower=True)


PIPELINES: dict[str, Callable[..., Sequence[Array]]] = {
    "invdet": jax.vmap(invdet),
    "cholsolve": jax.vmap(lambda a, b: [linalg.cho_solve((cholesky(a), True), b)]),
    "lusolve": jax.vmap(lambda a, b: [jnp.linalg.solve(a, b)]),
    "trsv": jax.vmap(lambda a, b: [solve_lower(a, b)]),
    "trsm": jax.vmap(lambda a, b: [solve_lower(a, b)]),
    "potri": jax.vmap(lambda a: [linalg.cho_solve((a, True), jnp.eye(len(a), dtype=a.dtype))]),
    "svd": lambda a: list(jnp.linalg.svd(a, full_matrices=False)),
    "qr": lambda a: list(jnp.linalg.qr(a)),
    "eigh": lambda a: list(jnp.linalg.eigh(a, symmetrize_input=False)),
    "einsum": lambda a, b: [jnp.einsum(EINSUM, a, b)],
    "permute": lambda a: [a.transpose(0, 3, 2, 1)],
    "kalman": lambda *given: kalman(jnp, cholesky, solve_lower, *given),
}


def lu_solve(lu: State, b: Array) -> Array:
    factors, _, order = lu
    b = jnp.take_along_axis(b, order[..., None], -2, mode="promise_in_bounds")
    b = lax.linalg.triangular_solve(factors, b, left_side=True, lower=True, unit_diagonal=True)
    return lax.linalg.triangular_solve(factors, b, left_side=True, lower=False)


def try_cholesky(a: Array) -> State:
    lower = cholesky(a)
    return lower, jnp.isnan(lower[..., -1, -1])


def repeat_while(at_most: int, body: Callable[[State], tuple[State, Array]], state: State) -> State:
    first = (1, *body(state))
    return lax.while_loop(lambda s: s[2] & (s[0] < at_most), lambda s: (s[0] + 1, *body(s[1])), first)[1]


LIBRARY = Library(
    xp=jnp,
    device=None,
    lu=lambda a: tuple(lax.linalg.lu(a)),
    lu_solve=lu_solve,
    cholesky=try_cholesky,
    solve_lower=lambda lower, b: lax.linalg.triangular_solve(lower, b, left_side=True, lower=True),
    product=jnp.matmul,
    subtract_product=lambda a, b, c: a - b * c,
    put=lambda array, index, value: array.at[index].set(value),
    repeat=lambda times, body, state: lax.fori_loop(0, times, body, state, unroll=2),
    repeat_while=repeat_while,
)


def functions(case: Case) -> dict[str, Callable[..., Sequence[Array]]]:
    if not case.is_workload:
        return {"jit": PIPELINES[case.pipeline]}
    libraries = {"jit": LIBRARY}
    if case.pipeline == "kalman_track":  # XLA fuses tiny products with their neighbours only if they are sums
        libraries["jit-fused"] = dataclasses.replace(LIBRARY, product=lambda a, b: (a[..., None] * b).sum(-2))
    return {label: functools.partial(workloads.STEPS[case.pipeline], library) for label, library in libraries.items()}


def types(given: list[torch.Tensor]) -> tuple[jax.ShapeDtypeStruct, ...]:
    return tuple(jax.ShapeDtypeStruct(t.shape, str(t.dtype).removeprefix("torch.")) for t in given)


@functools.cache
def compiled(case: Case, label: str, *arguments: jax.ShapeDtypeStruct) -> Callable[..., Sequence[Array]]:
    return jax.jit(functions(case)[label]).lower(*arguments).compile()


def compile_ahead(cases: list[Case]) -> None:
    jobs = [(case, label, *types(inputs(case))) for case in cases for label in functions(case)]
    in_parallel(lambda job: compiled(*job), jobs)


def jitted(case: Case, label: str, given: list[torch.Tensor]) -> Variant:
    """Each step starts from the last one's state, as the product's does. The answer is that of the first step."""
    synchronize()
    arrays, function = [jnp.from_dlpack(tensor) for tensor in given], compiled(case, label, *types(given))
    first: list[Array] = []
    last: list[Array] = []
    carries = case.carries

    def step() -> None:
        last[:] = function(*arrays)
        for result, carried in carries:
            arrays[carried] = last[result]
        if not first:
            first.extend(last)

    return Variant(label, step, lambda: [torch.from_dlpack(t + 0) for t in first], lambda: jax.block_until_ready(last))


def variants(case: Case, given: list[torch.Tensor]) -> Iterator[Callable[[], Variant]]:
    for label in functions(case):
        yield functools.partial(jitted, case, label, given)
