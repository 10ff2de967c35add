"""The benchmark cases, named PIPELINE-DTYPE-nN-bBATCH, and the least time each can take."""

import math
import random
from dataclasses import dataclass, replace

ITEM_BYTES = {"f16": 2, "f32": 4, "f64": 8, "cf32": 8, "cf64": 16}
SWEPT_DTYPES = ["f32", "f64", "cf32", "cf64"]

# H100 SXM: copy bandwidth as measured, and the data sheet's rate for both FP32 and FP64 tensor cores.
BYTES_PER_US = 3.0e6
FLOPS_PER_US = 67e6
HALF_FLOPS_PER_US = 989e6
LAUNCH_US = 2.0

# The inputs that each plan is given, and the arrays that are checked. A name in both lists is carried.
PIPELINES = {
    "invdet": ("a", "inverse log_det"),
    "cholsolve": ("a b", "x"),
    "lusolve": ("a b", "x"),
    "trsv": ("a b", "x"),
    "trsm": ("a b", "x"),
    "potri": ("a", "inverse"),
    "svd": ("a", "svd.u svd.s svd.vh"),
    "qr": ("a", "qr.q qr.r"),
    "eigh": ("a", "eigh.values eigh.vectors"),
    "einsum": ("a b", "c"),
    "permute": ("a", "reversed"),
    "kalman": ("x p z f q h r", "x_next p_next log_likelihood"),
}
WORKLOADS = {
    "afqmc": ("phi trial half_step cholesky x dt", "green log_overlap phi"),
    "slater_sweep": ("psi proposed uniform", "psi inverse log_det drift"),
    "dyson": ("h projector weight sigma beta mu", "g_local"),
    "gp": ("x y length variance noise", "log_likelihood"),
    "newton": ("y gamma tolerance", "y"),
    "kalman_track": ("z f q h r x p", "x p track"),
}


@dataclass(frozen=True)
class Case:
    pipeline: str
    dtype: str
    n: int
    batch: int

    @staticmethod
    def parse(name: str) -> "Case":
        pipeline, dtype, n, batch = name.split("-")
        return Case(pipeline, dtype, int(n[1:]), int(batch[1:]))

    @property
    def name(self) -> str:
        return f"{self.pipeline}-{self.dtype}-n{self.n}-b{self.batch}"

    @property
    def is_complex(self) -> bool:
        return self.dtype.startswith("c")

    @property
    def is_workload(self) -> bool:
        return self.pipeline in WORKLOADS

    @property
    def inputs(self) -> list[str]:
        return (PIPELINES | WORKLOADS)[self.pipeline][0].split()

    @property
    def outputs(self) -> list[str]:
        return (PIPELINES | WORKLOADS)[self.pipeline][1].split()

    @property
    def carries(self) -> list[tuple[int, int]]:
        """The position of each carried array among the outputs, and among the inputs."""
        return [(at, self.inputs.index(name)) for at, name in enumerate(self.outputs) if name in self.inputs]

    @property
    def sizes(self) -> dict[str, int]:
        """Under the names that its plan has for them."""
        n, batch = self.n, self.batch
        return {
            "kalman": {"batch": batch, "n": n, "m": n // 2},
            "afqmc": {"walkers": batch, "n": n, "m": n * 439 // 94, "fields": 40},
            "slater_sweep": {"walkers": batch, "n": n},
            "dyson": {"k": batch, "bands": n, "frequencies": 1024},
            "newton": {"cells": batch},
            "kalman_track": {"batch": batch, "n": n, "m": n // 2},
        }.get(self.pipeline, {"batch": batch, "n": n})

    @property
    def work(self) -> tuple[float, float]:
        """The bytes of inputs read once and outputs written once, and the real operations."""
        n, m = self.n, self.n // 2
        items, flops = {
            "invdet": (2 * n * n, 2 * n**3),
            "cholsolve": (n * n / 2 + 2 * n, n**3 / 3 + 2 * n * n),
            "lusolve": (n * n + 2 * n, 2 * n**3 / 3 + 2 * n * n),
            "trsv": (n * n / 2 + 2 * n, n * n),
            "trsm": (5 * n * n / 2, n**3),
            "potri": (3 * n * n / 2, 2 * n**3 / 3),
            "qr": (3 * n * n, 8 * n**3 / 3),
            "eigh": (3 * n * n / 2, 9 * n**3),
            "einsum": (3 * n * n, 2 * n**3),
            "svd": (3 * n * n, 21 * n**3),
            "permute": (2 * n**3, 0),
            "kalman": (2 * n * n + 2 * n + m, 4 * n**3 + 4 * m * n * n + 4 * m * m * n),
        }[self.pipeline]
        return self.batch * items * ITEM_BYTES[self.dtype], self.batch * flops * (4 if self.is_complex else 1)

    @property
    def floor_us(self) -> float:
        """Its work at peak rates. NaN for a workload."""
        if self.is_workload:
            return math.nan
        moved, flops = self.work
        return max(
            moved / BYTES_PER_US, flops / (HALF_FLOPS_PER_US if self.dtype == "f16" else FLOPS_PER_US), LAUNCH_US
        )


def _cases(pipeline: str, dtype: str, *sizes: tuple[int, int]) -> list[Case]:
    return [Case(pipeline, dtype, n, batch) for n, batch in sizes]


SUITES = {
    # A matrix fits on one multiprocessor and the batch fills the chip.
    "small": [
        *_cases("invdet", "f64", (4, 1048576), (8, 262144), (16, 65536), (32, 16384), (64, 4096), (128, 1024)),
        *_cases("invdet", "cf64", (8, 131072), (24, 16384), (64, 2048)),
        *_cases("invdet", "f32", (16, 131072), (48, 16384)),
        *_cases("cholsolve", "f64", (8, 262144), (16, 65536), (32, 16384), (64, 4096), (128, 1024)),
        *_cases("cholsolve", "f32", (32, 32768), (100, 4096)),
        *_cases("cholsolve", "cf32", (16, 65536)),
        *_cases("lusolve", "f64", (10, 131072), (53, 8192)),
    ],
    # Too little work to fill the chip: the time of one step is what counts.
    "latency": [
        *_cases("invdet", "f64", (32, 1), (64, 128), (256, 1)),
        *_cases("cholsolve", "f64", (32, 1), (64, 128), (256, 1)),
    ],
    # Blocked algorithms over a batch.
    "medium": [
        *_cases("invdet", "f64", (192, 512), (384, 256), (768, 64), (1536, 16)),
        *_cases("invdet", "cf64", (128, 512), (384, 64)),
        *_cases("cholsolve", "f64", (256, 512), (512, 128), (1024, 32)),
        *_cases("lusolve", "f64", (256, 256)),
    ],
    # One big matrix.
    "large": [
        *_cases("invdet", "f64", (1024, 1), (4096, 1), (8192, 1)),
        *_cases("cholsolve", "f64", (1024, 1), (4096, 1), (8192, 1)),
    ],
    # The other operations, and a pipeline of many steps.
    "wide": [
        *_cases("trsv", "f64", (32, 32768), (256, 1024), (4096, 1)),
        *_cases("svd", "f64", (8, 16384), (32, 2048), (64, 256)),
        *_cases("svd", "f32", (3, 262144)),
        *_cases("svd", "cf64", (16, 4096)),
        *_cases("permute", "f32", (31, 2048), (256, 4)),
        *_cases("kalman", "f64", (6, 262144), (16, 32768), (12, 64)),
    ],
    # Batches are modest here, since the peers loop over the matrices for some of these.
    "operations": [
        *_cases("qr", "f64", (8, 4096), (32, 2048), (64, 512), (2048, 1)),
        *_cases("eigh", "f64", (8, 16384), (32, 2048), (64, 256), (1024, 1)),
        *_cases("trsm", "f64", (8, 65536), (32, 8192), (64, 2048), (4096, 1)),
        *_cases("potri", "f64", (8, 16384), (32, 4096), (64, 1024), (4096, 1)),
        *_cases("einsum", "f64", (8, 65536), (32, 8192), (64, 2048), (4096, 1)),
        *_cases("einsum", "f16", (4096, 1)),
        *_cases("svd", "f64", (1024, 1)),
    ],
    # The inner loops of real codes. workloads.py has the sizes that are not in a name.
    "workloads": [
        Case("afqmc", "cf64", 94, 200),
        Case("slater_sweep", "f32", 96, 256),
        Case("dyson", "cf64", 5, 1000),
        Case("gp", "f64", 100, 1000),
        Case("newton", "f64", 3, 100000),
        Case("kalman_track", "f64", 4, 100000),
    ],
}
# For the CPU back end, at sizes that suit no vector or block, in each dtype in turn.
CPU_CASES = [
    Case(pipeline, SWEPT_DTYPES[(row + column) % 4], n, batch)
    for row, pipeline in enumerate(["invdet", "cholsolve", "lusolve", "svd", "eigh", "qr", "einsum"])
    for column, (n, batch) in enumerate([(5, 10000), (37, 300), (150, 30), (700, 1)])
]


def is_affordable(case: Case) -> bool:
    """The caps on a sweep. Above n = 32, PyTorch and JAX take the SVD of a matrix at a time."""
    moved, flops = case.work
    is_looped = case.pipeline == "svd" and case.n > 32
    return moved <= 2**29 and flops <= 2e11 and not (is_looped and case.batch * case.n > 2**13)


def sweep(seed: int) -> list[Case]:
    """Five cases of each pipeline. The dtype is uniform. Then n, and then the batch, is log-uniform within the caps."""
    uniform = random.Random(seed).random  # the one method whose sequence Python promises to keep

    def draw(case: Case, field: str, least: int, most: int) -> Case:
        while True:
            drawn = replace(case, **{field: int(least * ((most + 1) / least) ** uniform())})  # type: ignore[arg-type]
            if is_affordable(drawn):
                return drawn

    def one(pipeline: str) -> Case:
        smallest = Case(pipeline, SWEPT_DTYPES[int(4 * uniform())], 2, 1)
        return draw(draw(smallest, "n", 2, 2048), "batch", 1, 10**6)

    return [one(pipeline) for _ in range(5) for pipeline in PIPELINES]


def select(names: list[str]) -> list[Case]:
    """Cases for the names of suites, sweeps and cases; every suite for a GPU when there are none."""

    def named(name: str) -> list[Case]:
        if name.startswith("sweep-"):
            return sweep(int(name.removeprefix("sweep-")))
        return (SUITES | {"cpu": CPU_CASES}).get(name) or [Case.parse(name)]

    return list(dict.fromkeys(case for name in names or SUITES for case in named(name)))
