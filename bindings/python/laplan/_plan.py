"""A plan, before it is prepared."""

from collections.abc import Mapping
from os import PathLike
from typing import Literal

from . import _native
from ._errors import UsageError
from ._run import Run

Dtype = Literal["f16", "f32", "f64", "cf32", "cf64", "i32", "bool"]


class Plan:
    """A plan from `load` or `parse`. A notebook shows it as the graph that an H100 would run."""

    def __init__(self, native: _native.Plan) -> None:
        self._native = native

    def prepare(
        self,
        *,
        sizes: Mapping[str, int] | None = None,
        dtype: Dtype | None = None,
        backend: Literal["auto", "cuda", "cpu"] = "auto",
        gpu: int = 0,
        memory: int | None = None,
        varying: str | None = None,
        check_numerics: bool = False,
        tune: bool = False,
        check: bool = True,
    ) -> Run:
        """Does everything slow: plans, compiles and allocates.

        `dtype` is that of inputs that name none, and `memory` a budget for workspace in bytes. `varying` names the
        size that `Run.set_count` shortens. `check_numerics` makes a NaN or an infinity a failure. `tune` times the
        candidate teams and algorithms on the GPU, and takes the fastest. Without `check`, a call does not wait, and
        leaves failures for `Run.check`.
        """
        _require_counts({"gpu": gpu})
        return Run(self._choose(sizes, dtype, memory, varying, check_numerics, tune).prepare(backend, gpu), check)

    def build(
        self,
        *targets: str,
        sizes: Mapping[str, int] | None = None,
        dtype: Dtype | None = None,
        memory: int | None = None,
        varying: str | None = None,
        check_numerics: bool = False,
        tune: bool = False,
    ) -> bytes:
        """A prebuilt plan for targets such as "sm_90", for `parse` or to save. Only `tune` needs a GPU."""
        return self._choose(sizes, dtype, memory, varying, check_numerics, tune).build(targets)

    def _choose(
        self,
        sizes: Mapping[str, int] | None,
        dtype: Dtype | None,
        memory: int | None,
        varying: str | None,
        check_numerics: bool,
        tune: bool,
    ) -> _native.Plan:
        _require_counts({"memory": memory or 0, **(sizes or {})})
        return self._native.choose(dict(sizes or {}), dtype, memory, varying, check_numerics, tune)

    def _repr_svg_(self) -> str:
        return self._native.svg("sm_90")


def _require_counts(values: Mapping[str, int]) -> None:
    for name, value in values.items():
        if not 0 <= value < 2**63:
            raise UsageError(f"`{name}` cannot be {value}")


def load(path: str | PathLike[str]) -> Plan:
    """Reads a plan's text, or a prebuilt plan, from a file."""
    return Plan(_native.Plan.load(path))


def parse(plan: str | bytes) -> Plan:
    """Takes a plan's text, or the bytes of a prebuilt plan."""
    return Plan(_native.Plan.from_bytes(plan.encode() if isinstance(plan, str) else plan))
