"""Build the cuSolverDx peer's cubins for sm_90; needs no GPU.

pip install nvidia-libmathdx-cu13 nvidia-cuda-nvrtc==13.0.88 nvidia-nvjitlink==13.0.88 cuda-bindings cuda-core
python3 build_dx.py FOLDER [SUITE or CASE]...
"""

import ctypes
import json
import sys
from importlib.resources import files
from pathlib import Path

from cuda.core import Linker, LinkerOptions, ObjectCode, Program, ProgramOptions

from cases import ITEM_BYTES, Case, select

dx = ctypes.CDLL(str(files("nvidia") / "cu13/lib/libmathdx.so.0"))
SOURCE = Path(__file__).with_name("dx_pipeline.cu").read_text()
FUNCTION = {"invdet": 13, "lusolve": 13, "cholsolve": 11, "trsv": 4, "svd": 22}
SIZE, TYPE, PRECISION, SM, EXECUTION, BLOCK_DIM, API, KIND, ARRANGEMENT, FILL, SIDE, DIAG, TRANSPOSE, LD, ITEMS, JOB = (
    range(16)
)
SUGGESTED_THREADS, SUGGESTED_ITEMS, WORKSPACE = 5, 6, 12
SHARED_LIMIT = 227 * 1024
i64 = ctypes.c_longlong
size_t = ctypes.c_size_t


def call(name: str, *args: object) -> None:
    if status := getattr(dx, name)(*args):
        reason = ctypes.create_string_buffer(1 << 16)
        dx.commondxGetLastErrorStr(ctypes.byref(ctypes.c_int()), size_t(len(reason)), reason)
        raise RuntimeError(f"{name} returned {status}: {reason.value.decode()}")


def describe(case: Case, per_thread: bool, extra: dict[int, list[int]]) -> i64:
    n, handle = case.n, i64()
    call("cusolverdxCreateDescriptor", ctypes.byref(handle))
    operators: dict[int, list[int]] = {
        TYPE: [case.is_complex],
        PRECISION: [5 if case.dtype.endswith("32") else 6],
        SM: [900],
        EXECUTION: [not per_thread],
        API: [0],
        KIND: [FUNCTION[case.pipeline]],
        **{
            "invdet": {SIZE: [n, n, n]},
            "lusolve": {SIZE: [n, n, 1], ARRANGEMENT: [1, 0]},
            "cholsolve": {SIZE: [n, n, 1], ARRANGEMENT: [1, 0], FILL: [1]},
            "trsv": {SIZE: [n, 1], ARRANGEMENT: [1, 0], FILL: [1], SIDE: [0], DIAG: [1], TRANSPOSE: [0]},
            "svd": {SIZE: [n, n], JOB: [1, 1]},
        }[case.pipeline],
        **extra,
    }
    for operator, values in operators.items():
        if len(values) == 1:
            call("cusolverdxSetOperatorInt64", handle, operator, i64(values[0]))
        else:
            call("cusolverdxSetOperatorInt64s", handle, operator, size_t(len(values)), (i64 * len(values))(*values))
    call("cusolverdxSetOptionStr", handle, 0, b"solve")
    return handle


def trait(handle: i64, which: int, count: int = 1) -> int:
    values = (i64 * count)()
    if count == 1:
        call("cusolverdxGetTraitInt64", handle, which, values)
    else:
        call("cusolverdxGetTraitInt64s", handle, which, size_t(count), values)
    return values[0]


def library_code(handle: i64) -> list[ObjectCode]:
    size = size_t()
    call("cusolverdxGetLTOIRSize", handle, ctypes.byref(size))
    glue = ctypes.create_string_buffer(size.value)
    call("cusolverdxGetLTOIR", handle, size, glue)
    call("cusolverdxGetUniversalFATBINSize", handle, ctypes.byref(size))
    library = ctypes.create_string_buffer(size.value)
    call("cusolverdxGetUniversalFATBIN", handle, size, library)
    return [ObjectCode.from_ltoir(glue.raw), ObjectCode.from_fatbin(library.raw)]


def build(folder: Path, case: Case, per_thread: bool, items: int, threads: int, ld: int) -> None:
    label = "thread" if per_thread else f"{items}x{threads}ld{ld}"
    cubin = folder / f"{case.pipeline}-{case.dtype}-n{case.n}_{label}.cubin"
    svd, n = case.pipeline == "svd", case.n
    lines = {"invdet": 2 * n, "svd": 3 * n + 1}.get(case.pipeline, n + 1)
    shared = 0 if per_thread else items * (lines * ld * ITEM_BYTES[case.dtype] + 4 * n + 4)
    if cubin.exists() or shared > SHARED_LIMIT:
        return
    handle = describe(
        case, per_thread, {} if per_thread else {BLOCK_DIM: [threads, 1, 1], ITEMS: [items], LD: [ld] * (2 + svd)}
    )
    work = trait(handle, WORKSPACE) if svd else 0
    shared += 0 if per_thread else work * ITEM_BYTES[case.dtype]
    macros = {
        "REAL": "float" if case.dtype.endswith("32") else "double",
        "PARTS": 1 + case.is_complex,
        "N": n,
        "LD": ld,
        "ITEMS": items,
        "THREADS": threads,
        "PER_THREAD": int(per_thread),
        "WORK": work,
        **{name: int(name == case.pipeline) for name in FUNCTION},
    }
    source = "".join(f"#define {name} {value}\n" for name, value in macros.items()) + SOURCE
    options = ProgramOptions(arch="sm_90", std="c++17", link_time_optimization=True, relocatable_device_code=True)
    kernel = Program(source, "c++", options).compile("ltoir")
    linked = Linker(kernel, *library_code(handle), options=LinkerOptions(arch="sm_90", link_time_optimization=True))
    cubin.write_bytes(linked.link("cubin").code)
    cubin.with_suffix(".json").write_text(json.dumps({"items": items, "threads": threads, "shared": shared}))
    print(cubin.name, flush=True)


def shapes(case: Case) -> list[tuple[bool, int, int, int]]:
    """NVIDIA's suggested launch shape and its neighbours; the runner keeps the fastest."""
    n = case.n
    items = trait(describe(case, False, {}), SUGGESTED_ITEMS)
    threads = trait(describe(case, False, {ITEMS: [items]}), SUGGESTED_THREADS, 3)
    scales = [(1, 0.5), (1, 1), (1, 2)] + [(1, 4), (2, 1), (2, 2), (4, 2), (4, 4)] * (n <= 32)
    found = {(False, items * i, min(1024, max(32, int(threads * t))), n | 1) for i, t in scales}
    return sorted(found) + [(True, 64, 64, n)] * (n <= 8)


def main() -> None:
    folder = Path(sys.argv[1])
    folder.mkdir(exist_ok=True)
    for case in select(sys.argv[2:]):
        lines = {"invdet": 2, "svd": 3}.get(case.pipeline, 1) * case.n
        if case.pipeline in FUNCTION and lines * case.n * ITEM_BYTES[case.dtype] < SHARED_LIMIT:
            for shape in shapes(case):
                try:
                    build(folder, case, *shape)
                except Exception as refusal:
                    print(case.name, shape, "not built:", str(refusal)[:300], flush=True)


if __name__ == "__main__":
    main()
