"""cuBLAS and cuSOLVER called directly, with preallocated workspace, replayed as a CUDA graph.

The libraries are column-major, so they see each row-major matrix transposed; no case pays for a
transposition. A factorization overwrites its matrix, so a step starts by copying the input.
"""

import ctypes
import functools
from collections.abc import Callable, Iterator

import cupy
import torch

from cases import Case
from harness import Variant, graphed

blas, solver = ctypes.CDLL("libcublas.so.13"), ctypes.CDLL("libcusolver.so.12")
LETTER = {"f32": "S", "f64": "D", "cf32": "C", "cf64": "Z"}
N, T, LOWER, UPPER, LEFT, NON_UNIT = 0, 1, 0, 1, 0, 0
LOGDET = """
extern "C" __global__ void logdet(const REAL* lu, const int* pivots, double* out, int n, int batch, int team) {
  long long thread = blockIdx.x * 128LL + threadIdx.x, item = thread / team;
  double size = 0, phase = 0;
  for (int i = thread % team; i < n && item < batch; i += team) {
    const REAL* d = lu + PARTS * (item * n * n + i * (n + 1LL));
    double sign = pivots[item * n + i] == i + 1 ? 1 : -1, re = sign * d[0], im = PARTS == 2 ? sign * d[1] : 0;
    size += 0.5 * log(re * re + im * im);
    phase += PARTS == 2 ? atan2(im, re) : re < 0 ? 3.141592653589793 : 0;
  }
  for (int gap = team / 2; gap; gap /= 2)
    size += __shfl_xor_sync(~0u, size, gap), phase += __shfl_xor_sync(~0u, phase, gap);
  if (thread % team == 0 && item < batch) out[2 * item] = size, out[2 * item + 1] = phase;
}"""


def call(library: ctypes.CDLL, name: str, *args: object) -> None:
    raw = [ctypes.c_void_p(a.data_ptr()) if isinstance(a, torch.Tensor) else a for a in args]
    if status := getattr(library, name)(*raw):
        raise RuntimeError(f"{name} returned {status}")


class Lane:
    """A stream with its own library handles."""

    def __init__(self) -> None:
        self.stream, self.blas, self.solver = torch.cuda.Stream(), ctypes.c_void_p(), ctypes.c_void_p()
        self.scratch = torch.empty(32 << 20, dtype=torch.uint8, device="cuda")
        stream = ctypes.c_void_p(self.stream.cuda_stream)
        call(blas, "cublasCreate_v2", ctypes.byref(self.blas))
        call(blas, "cublasSetStream_v2", self.blas, stream)
        call(blas, "cublasSetWorkspace_v2", self.blas, self.scratch, ctypes.c_size_t(32 << 20))
        call(solver, "cusolverDnCreate", ctypes.byref(self.solver))
        call(solver, "cusolverDnSetStream", self.solver, stream)


@functools.cache
def lanes() -> list[Lane]:
    return [Lane() for _ in range(8)]


def spread(count: int, work: Callable[[Lane, int], None]) -> None:
    """Run `work` for items 0..count across the lanes, between a fork and a join."""
    home, used = torch.cuda.current_stream(), lanes()[:count]
    for lane in used:
        lane.stream.wait_stream(home)
    for item in range(count):
        work(used[item % len(used)], item)
    for lane in used:
        home.wait_stream(lane.stream)


def pointers(t: torch.Tensor) -> torch.Tensor:
    return torch.arange(len(t), device="cuda") * (t.stride(0) * t.element_size()) + t.data_ptr()


def variants(case: Case, given: list[torch.Tensor]) -> Iterator[Callable[[], Variant]]:
    if case.pipeline not in ("invdet", "cholsolve", "lusolve", "trsv"):
        return
    p, n, batch, a = LETTER[case.dtype], case.n, case.batch, given[0]
    factor, x = (a if case.pipeline == "trsv" else torch.empty_like(a)), torch.empty_like(given[-1])
    factors, xs = pointers(factor), pointers(x)
    pivots = torch.empty(batch, n, dtype=torch.int32, device="cuda")
    info = torch.empty(batch, dtype=torch.int32, device="cuda")
    logs = torch.empty(batch, 2, dtype=torch.float64, device="cuda")
    real = "float" if case.dtype.endswith("32") else "double"
    one = (getattr(ctypes, f"c_{real}") * 2)(1, 0)
    logdet = cupy.RawKernel(LOGDET, "logdet", (f"-DREAL={real}", f"-DPARTS={1 + case.is_complex}"))
    rhs = torch.eye(n, dtype=a.dtype, device="cuda") if case.pipeline == "invdet" else given[1]

    def batched(lane: Lane, _: int) -> None:
        if case.pipeline in ("invdet", "lusolve"):
            call(blas, f"cublas{p}getrfBatched", lane.blas, n, factors, n, pivots, info, batch)
        match case.pipeline:
            case "invdet":
                call(blas, f"cublas{p}getriBatched", lane.blas, n, factors, n, pivots, xs, n, info, batch)
            case "lusolve":
                call(
                    blas,
                    f"cublas{p}getrsBatched",
                    lane.blas,
                    T,
                    n,
                    1,
                    factors,
                    n,
                    pivots,
                    xs,
                    n,
                    ctypes.byref(ctypes.c_int()),
                    batch,
                )
            case "cholsolve":
                call(solver, f"cusolverDn{p}potrfBatched", lane.solver, LOWER, n, factors, n, info, batch)
                call(solver, f"cusolverDn{p}potrsBatched", lane.solver, LOWER, n, 1, factors, n, xs, n, info, batch)
            case "trsv":
                call(
                    blas,
                    f"cublas{p}trsmBatched",
                    lane.blas,
                    LEFT,
                    UPPER,
                    T,
                    NON_UNIT,
                    n,
                    1,
                    one,
                    factors,
                    n,
                    xs,
                    n,
                    batch,
                )

    def batched_getrs(lane: Lane, _: int) -> None:
        call(blas, f"cublas{p}getrfBatched", lane.blas, n, factors, n, pivots, info, batch)
        call(
            blas,
            f"cublas{p}getrsBatched",
            lane.blas,
            N,
            n,
            n,
            factors,
            n,
            pivots,
            xs,
            n,
            ctypes.byref(ctypes.c_int()),
            batch,
        )

    def looped() -> Callable[[Lane, int], None]:
        size = ctypes.c_int()
        query = ("potrf", LOWER) if case.pipeline == "cholsolve" else ("getrf", n)
        call(
            solver, f"cusolverDn{p}{query[0]}_bufferSize", lanes()[0].solver, query[1], n, factor, n, ctypes.byref(size)
        )
        work = {lane: torch.empty(size.value + 1, dtype=a.dtype, device="cuda") for lane in lanes()[:batch]}

        def item(lane: Lane, i: int) -> None:
            def trsv(uplo: int, op: int) -> None:
                call(blas, f"cublas{p}trsv_v2", lane.blas, uplo, op, NON_UNIT, n, factor[i], n, x[i], 1)

            if case.pipeline == "trsv":
                trsv(UPPER, T)
            elif case.pipeline == "cholsolve":
                call(solver, f"cusolverDn{p}potrf", lane.solver, LOWER, n, factor[i], n, work[lane], size, info[i])
                trsv(LOWER, N)
                trsv(LOWER, 2)
            else:
                op, columns = (N, n) if case.pipeline == "invdet" else (T, 1)
                call(solver, f"cusolverDn{p}getrf", lane.solver, n, n, factor[i], n, work[lane], pivots[i], info[i])
                call(
                    solver,
                    f"cusolverDn{p}getrs",
                    lane.solver,
                    op,
                    n,
                    columns,
                    factor[i],
                    n,
                    pivots[i],
                    x[i],
                    n,
                    info[i],
                )

        return item

    def variant(label: str, count: int, work: Callable[[Lane, int], None]) -> Variant:
        def enqueue() -> list[torch.Tensor]:
            if factor is not a:
                factor.copy_(a)
            if (case.pipeline, label) != ("invdet", "batched"):
                x.copy_(rhs)
            spread(count, work)
            if case.pipeline != "invdet":
                return [x]
            team = 1 if n <= 8 else 8 if n <= 32 else 32
            with cupy.cuda.ExternalStream(torch.cuda.current_stream().cuda_stream):
                args = (factor.data_ptr(), pivots.data_ptr(), logs.data_ptr(), *map(cupy.int32, (n, batch, team)))
                logdet(((batch * team + 127) // 128,), (128,), args)
            return [x, torch.view_as_complex(logs)]

        made = graphed(label, enqueue)
        if case.pipeline == "cholsolve" and case.is_complex:
            # The library saw conj(A), so one more replay on conj(b) gives conj(x) for the check.
            def answer() -> list[torch.Tensor]:
                rhs.conj_physical_()
                made.step()
                rhs.conj_physical_()
                return [x.conj()]

            return Variant(label, made.step, answer, is_graph=True)
        return made

    # On a few large matrices, a batched inverse takes up to a second: 5 to 100 times as long as a matrix at a time.
    is_hopeless = case.pipeline == "invdet" and n > 700 and batch <= 16
    if n <= 2048 and not is_hopeless:
        yield lambda: variant("batched", 1, batched)
        if case.pipeline == "invdet":
            yield lambda: variant("batched-getrs", 1, batched_getrs)
    if batch <= 128:
        yield lambda: variant("per-matrix", batch, looped())
