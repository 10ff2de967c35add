"""Runs Laplan plans on NumPy, PyTorch, CuPy and JAX arrays.

run = laplan.load("invdet.ron").prepare(sizes={"n": 64})
inverse = run(a=matrices)["inverse"]
"""

from importlib.util import find_spec
from pathlib import Path

from . import _native
from ._errors import CudaError, Error, ItemFailed, PlanError, UsageError
from ._plan import Plan, load, parse
from ._run import Run

__all__ = ["CudaError", "Error", "ItemFailed", "Plan", "PlanError", "Run", "UsageError", "load", "parse"]


def _find_nvidia_wheels() -> None:
    spec = find_spec("nvidia")
    roots = (spec and spec.submodule_search_locations) or []
    _native.search_folders([folder for root in roots for folder in sorted(Path(root).glob("*/lib"))])


_find_nvidia_wheels()
