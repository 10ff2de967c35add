"""One fused kernel per pipeline on cuSolverDx, from the cubins that build_dx.py made."""

import functools
import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path

import cupy
import torch

from cases import Case
from harness import Variant, graphed

FOLDER = Path(os.environ.get("DX_CUBINS", ".dx"))


def variants(case: Case, given: list[torch.Tensor]) -> Iterator[Callable[[], Variant]]:
    cubins = sorted(FOLDER.glob(f"{case.pipeline}-{case.dtype}-n{case.n}_*.cubin"))
    if not cubins:
        return
    a, b = given[0], given[-1]
    x, vh = torch.empty_like(b), torch.empty_like(a)
    values = torch.empty(case.batch, case.n, dtype=a.real.dtype, device="cuda")
    logs = torch.empty(case.batch, 2, dtype=torch.float64, device="cuda")
    answer = {"invdet": [x, torch.view_as_complex(logs)], "svd": [x, values, vh]}.get(case.pipeline, [x])

    def variant(cubin: Path) -> Variant:
        launch = json.loads(cubin.with_suffix(".json").read_text())
        kernel = cupy.RawModule(path=str(cubin)).get_function("pipeline")
        kernel.max_dynamic_shared_size_bytes = launch["shared"]
        args = (*(t.data_ptr() for t in (a, b, x, logs, values, vh)), cupy.int32(case.batch))

        def enqueue() -> list[torch.Tensor]:
            with cupy.cuda.ExternalStream(torch.cuda.current_stream().cuda_stream):
                kernel((-(-case.batch // launch["items"]),), (launch["threads"],), args, shared_mem=launch["shared"])
            return answer

        x.fill_(torch.nan)
        return graphed(cubin.stem.split("_")[1], enqueue)

    for cubin in cubins:
        yield functools.partial(variant, cubin)
