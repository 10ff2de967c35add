"""The product, as `$LAPLAN bench` with default options on the same inputs as the peers."""

import json
import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch

from cases import Case
from harness import DEVICE, Variant

ROOT = Path(__file__).resolve().parents[1]
LAPLAN = os.environ.get("LAPLAN", ROOT / "target/release/laplan")
ENTRIES = {"slater_sweep": "recompute,sweep,main"}


def variants(case: Case, given: list[torch.Tensor]) -> Iterator[Callable[[], Variant]]:
    def variant() -> Variant:
        with tempfile.TemporaryDirectory() as folder:
            arrays = {name: tensor.cpu().numpy() for name, tensor in zip(case.inputs, given, strict=True)}
            np.savez(f"{folder}/in.npz", **arrays)
            command = [LAPLAN, "bench", ROOT / f"plans/{case.pipeline}.ron", "--backend", DEVICE, "--json"]
            command += ["--dtype", case.dtype, "--entry", ENTRIES.get(case.pipeline, "main")]
            command += ["--input", f"{folder}/in.npz", "--output", f"{folder}/out.npz"]
            done = subprocess.run(command, capture_output=True, text=True, timeout=90)
            if done.returncode:
                raise RuntimeError(done.stderr)
            with np.load(f"{folder}/out.npz") as saved:
                answer = [torch.from_numpy(saved[name]).to(DEVICE) for name in case.outputs]
        report = json.loads(done.stdout)
        notes = {key: report[key] for key in ("launches", "workspace", "prepare_ms", "launch_to_sync_us")}
        return Variant("default", lambda: None, lambda: answer, own_us=report["us"], notes=notes)

    yield variant
