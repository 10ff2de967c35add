"""PyTorch under the workloads, as a peer and as the reference in double precision."""

from collections.abc import Callable

import torch
from torch import Tensor, linalg

from harness import DEVICE
from workloads import Library, State


def lu(a: Tensor) -> State:
    factors, pivots, _ = linalg.lu_factor_ex(a)
    return factors, pivots - 1, pivots


def cholesky(a: Tensor) -> State:
    lower, info = linalg.cholesky_ex(a)
    return lower, info != 0


def put(array: Tensor, index: object, value: Tensor) -> Tensor:
    array[index] = value
    return array


def repeat(times: int, body: Callable[[int, State], State], state: State) -> State:
    for index in range(times):
        state = body(index, state)
    return state


def library() -> Library:
    """A graph cannot test a condition, so a captured loop is told, for free, how many passes the warm-up made."""
    passes: list[int] = []

    def repeat_while(at_most: int, body: Callable[[State], tuple[State, Tensor]], state: State) -> State:
        if DEVICE == "cuda" and torch.cuda.is_current_stream_capturing():
            return repeat(passes.pop(0), lambda _, state: body(state)[0], state)
        for count in range(1, at_most + 1):
            state, again = body(state)
            if not again:
                passes.append(count)
                return state
        raise RuntimeError(f"no convergence in {at_most} passes")

    return Library(
        xp=torch,
        device=DEVICE,
        lu=lu,
        lu_solve=lambda lu, b: linalg.lu_solve(lu[0], lu[2], b),
        cholesky=cholesky,
        solve_lower=lambda lower, b: linalg.solve_triangular(lower, b, upper=False),
        product=torch.matmul,
        subtract_product=lambda a, b, c: a.addcmul_(b, c, value=-1),
        put=put,
        repeat=repeat,
        repeat_while=repeat_while,
    )
