"""The caller's streams and graphs, and what is particular to one library on a GPU."""

from pathlib import Path

import pytest

import laplan

pytestmark = pytest.mark.gpu

INVDET = Path(__file__).parents[3] / "plans/invdet.ron"
DOUBLING = """Plan(
    inputs: { "x": (shape: [3]) },
    carry: { "x": "2 * x" },
    repeat: (while: "min(2 * x) < 100", at_most: 20),
)"""
DELAY_CYCLES = 50_000_000


def invdet(check: bool = True) -> laplan.Run:
    return laplan.load(INVDET).prepare(sizes={"n": 3, "batch": 5}, backend="cuda", check=check)


def test_a_call_is_ordered_on_torchs_current_stream_and_copies_nothing() -> None:
    import torch

    run, eye = invdet(check=False), torch.eye(3, dtype=torch.float64, device="cuda").repeat(5, 1, 1)
    a = eye.clone()
    run(a=a)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(DELAY_CYCLES)
        a *= 4
        # The run still has `a` itself.
        assert torch.equal(run()["inverse"] * 4, eye)


def test_a_call_is_ordered_on_cupys_current_stream_and_outlives_it() -> None:
    import cupy

    run, a = invdet(check=False), cupy.array([[[1.0, 0, 0], [0, 1, 0], [0, 0, 1]]] * 5)
    source = f"""extern "C" __global__ void late(double* a) {{
        for (long long start = clock64(); clock64() < start + {DELAY_CYCLES};);
        *a = 4;
    }}"""
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True):
        cupy.RawKernel(source, "late")((1,), (1,), (a,))
        assert run(a=a)["inverse"][0, 0, 0].item() == 0.25
    run.check()


def test_calls_are_captured_by_torch() -> None:
    import torch

    run, loop, graph = invdet(), laplan.parse(DOUBLING).prepare(backend="cuda"), torch.cuda.CUDAGraph()
    eye = torch.eye(3, dtype=torch.float64, device="cuda").repeat(5, 1, 1)
    a = eye.clone()
    with torch.cuda.graph(graph):
        inverse = run(a=2 * a)["inverse"]
        doubled = loop(x=inverse[0].diagonal())["x"]
        with pytest.raises(laplan.UsageError, match="cannot be captured"):
            loop(x=[1, 2, 3])
    for scale in (1, 0.1):
        a.copy_(scale * eye)
        graph.replay()
        assert torch.allclose(inverse, eye / 2 / scale) and doubled.tolist() == [{1: 128, 0.1: 160}[scale]] * 3
    a[2] = 0
    graph.replay()
    with pytest.raises(laplan.ItemFailed, match=r"item \[2\] in replay 2"):
        run.check()
    run.close()
    loop.close()


def test_torchs_lazy_views_are_resolved_and_its_gradients_are_not_dropped() -> None:
    import torch

    run = laplan.load(INVDET).prepare(sizes={"n": 3, "batch": 5}, dtype="cf64", backend="cuda")
    a = torch.randn(5, 3, 3, dtype=torch.complex128, device="cuda", generator=torch.Generator("cuda").manual_seed(1))
    assert torch.allclose(run(a=a.conj())["inverse"].cpu(), a.cpu().conj().inverse())
    with pytest.raises(laplan.UsageError, match="gradients"):
        run(a=a.clone().requires_grad_())
    with pytest.raises(laplan.UsageError, match="is cf32"):
        run(a=a.to(torch.complex64))
