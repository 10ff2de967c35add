"""What holds for every kind of array, on the CPU and, with `-m gpu`, on a GPU."""

import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal
from xml.etree import ElementTree

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from numpy.typing import NDArray

import laplan

INVDET = Path(__file__).parents[3] / "plans/invdet.ron"
MATRICES = np.random.default_rng(1).normal(size=(5, 3, 3)) + 3 * np.eye(3)
ADDING = """Plan(
    inputs: { "total": (shape: [3], default: Value(0)), "x": (shape: [3]), "scale": (shape: [], default: Value(1)) },
    steps: { "before": Expr("sum(total)") },
    outputs: ["before"],
    carry: { "total": "total + scale * x" },
)"""


@dataclass
class Setting:
    make: Callable[[NDArray[Any]], Any]
    backend: Literal["cpu", "cuda"]
    library: str

    def invdet(self, layouts: str = "", **choices: Any) -> laplan.Run:
        plan = laplan.parse(INVDET.read_text().replace("outputs:", f"layouts: {{ {layouts} }}, outputs:"))
        return plan.prepare(sizes={"n": 3, "batch": 5}, backend=self.backend, **choices)


def host(array: Any) -> NDArray[Any]:
    return np.array(array.tolist())


@pytest.fixture(
    params=[
        "numpy cpu",
        *(pytest.param(name, marks=pytest.mark.gpu) for name in ["numpy cuda", "torch cpu", "jax cpu"]),
        *(pytest.param(f"{library} cuda", marks=pytest.mark.gpu) for library in ["torch", "cupy", "jax"]),
    ]
)
def on(request: pytest.FixtureRequest) -> Setting:
    library, backend = request.param.split()
    if library == "torch":
        import torch

        return Setting(lambda array: torch.tensor(array, device=backend), backend, library)
    if library == "cupy":
        import cupy

        return Setting(cupy.array, backend, library)
    if library == "jax":
        import jax

        jax.config.update("jax_enable_x64", True)
        return Setting(lambda array: jax.device_put(array.copy(), jax.devices(backend)[0]), backend, library)
    return Setting(np.array, backend, library)


def test_results_are_new_arrays_of_the_arguments_kind(on: Setting) -> None:
    run = on.invdet()
    # More than there are graphs for, so that some are updated.
    inputs = [on.make(MATRICES * scale) for scale in range(1, 13)]
    results = [run(a=a) for a in inputs]
    again = run(a=results[0]["inverse"])
    run.replay()
    assert_allclose(host(again["inverse"]), MATRICES, atol=1e-13)
    assert_allclose(host(run.read("inverse")), MATRICES, atol=1e-13)
    for a, out in zip(inputs, results, strict=True):
        assert list(out) == ["inverse", "log_det"] and type(out["inverse"]) is type(a)
        assert out["inverse"].device == a.device
        assert_allclose(host(out["inverse"]), np.linalg.inv(host(a)), atol=1e-14)
        assert_allclose(np.exp(host(out["log_det"])), np.linalg.det(host(a)))


def test_arrays_from_the_host_do_not_overwrite_earlier_ones(on: Setting) -> None:
    run, a = on.invdet(), on.make(MATRICES)
    first, second = run(a=a), run(a=2 * MATRICES)
    assert_array_equal(host(a), MATRICES)
    assert isinstance(second["inverse"], np.ndarray)
    assert_allclose(host(first["inverse"]), 2 * second["inverse"])


@pytest.mark.parametrize("layout", ["", 'order: ColumnMajor, ld: "n + 2"', "strides: [-9, 3, 1]", "pointers: true"])
def test_any_strides_suit_any_layout(on: Setting, layout: str) -> None:
    run, wide = on.invdet(f'"a": ({layout}), "inverse": ({layout})'), np.tile(MATRICES, (2, 1, 1))
    views: list[Callable[[Any], Any]] = [lambda a: a[:5], lambda a: a[::2].swapaxes(1, 2)]
    for view in views:
        assert_allclose(host(run(a=view(on.make(wide)))["inverse"]), np.linalg.inv(view(wide)), atol=1e-14)


def test_a_carry_goes_on_and_writes_no_array_of_the_callers(on: Setting) -> None:
    run, start = laplan.parse(ADDING).prepare(backend=on.backend), on.make(np.ones(3))
    first = run(total=start, x=on.make(np.arange(3.0)))
    second, third = run(scale=10), run(total=first["total"])
    assert type(second["total"]) is type(start)
    totals = [host(out["total"]).tolist() for out in (first, second, third)]
    assert totals == [[1, 2, 3], [1, 12, 23], [1, 12, 23]]
    assert (host(start).tolist(), float(first["before"]), float(second["before"])) == ([1, 1, 1], 3, 6)


def test_an_output_is_written_where_the_caller_says(on: Setting) -> None:
    run, a = on.invdet('"inverse": (overwrites: "a")'), on.make(MATRICES)
    if on.library == "jax":
        with pytest.raises(laplan.UsageError, match="immutable"):
            run(a=a, inverse=a)
        return
    assert run(a=a, inverse=a)["inverse"] is a
    run(a=on.make(2 * MATRICES))
    assert_allclose(host(a), np.linalg.inv(MATRICES), atol=1e-14)
    with pytest.raises(laplan.UsageError, match="the array for `inverse`"):
        run(inverse=on.make(np.zeros((5, 3, 3), np.float32)))


def test_bound_arrays_are_updated_where_they_lie(on: Setting) -> None:
    run, total, x = laplan.parse(ADDING).prepare(backend=on.backend), on.make(np.ones(3)), on.make(np.arange(3.0))
    if on.library == "jax" or (on.library, on.backend) == ("numpy", "cuda"):
        with pytest.raises(laplan.UsageError, match="immutable|not on GPU 0"):
            run.bind(total=total)
        return
    with pytest.raises(laplan.UsageError, match="overlaps"):
        run.bind(total=total, x=total)
    with pytest.raises(laplan.UsageError, match="strides"):
        run.bind(x=on.make(np.ones(6))[::2])
    run.bind(total=total, x=x)
    run.replay()
    x *= 2
    assert run()["total"] is total and host(total).tolist() == [1, 4, 7]
    run.bind(total=None)
    with pytest.raises(laplan.UsageError, match="`total` has no default, and no value"):
        run.replay()


def test_a_failed_item_is_named_and_the_rest_are_good(on: Setting) -> None:
    singular = MATRICES * (np.arange(5) != 3)[:, None, None]
    with pytest.raises(laplan.ItemFailed, match=r"`lu` failed for item \[3\].*singular") as caught:
        on.invdet()(a=on.make(singular))
    failure, inverse = caught.value, host(caught.value.results["inverse"])
    assert (failure.step, failure.item, failure.info, failure.replay) == ("lu", (3,), 1, 0)
    assert np.isnan(inverse[3]).all() and np.allclose(inverse[4], np.linalg.inv(MATRICES[4]))

    run = on.invdet(check=False)
    run(a=on.make(MATRICES))
    run(a=on.make(singular))
    with pytest.raises(laplan.ItemFailed):
        while not run.poll():
            pass
    with pytest.raises(laplan.ItemFailed, match="in replay 1") as caught:
        run.check()
    run.check()
    assert pickle.loads(pickle.dumps(caught.value)).item == (3,)


def test_items_past_the_count_are_out_of_reductions_and_keep_their_values(on: Setting) -> None:
    plan = laplan.parse(ADDING.replace("[3]", '["k"]').replace("inputs:", 'sizes: { "k": 3 }, inputs:'))
    run = plan.prepare(backend=on.backend, varying="k")
    run(total=on.make(np.ones(3)), x=on.make(np.arange(3.0)))
    run.set_count(2)
    out = run()
    assert (host(out["total"]).tolist(), float(out["before"])) == ([1, 3, 3], 3)
    with pytest.raises(laplan.UsageError, match="4"):
        run.set_count(4)


def test_an_empty_batch_has_empty_results(on: Setting) -> None:
    run = laplan.load(INVDET).prepare(sizes={"n": 3, "batch": 0}, backend=on.backend)
    assert tuple(run(a=on.make(MATRICES[:0]))["inverse"].shape) == (0, 3, 3)


def test_a_wrong_shape_is_refused(on: Setting) -> None:
    with pytest.raises(laplan.UsageError, match=r"`a`.*\[4, 3, 3\]"):
        on.invdet()(a=on.make(MATRICES[:4]))


def test_numpy_arrays_are_converted_unless_that_loses_something() -> None:
    run = laplan.parse(ADDING).prepare(backend="cpu", dtype="f32")
    x = np.array([3, 2, 1])
    for given in (x[::-1], x[::-1].astype(">f8"), x[::-1].astype(np.uint8), x[::-1] + 0j, [1, 2, 3]):
        total = run(total=np.broadcast_to(0.5, 3), x=given)["total"]
        assert total.dtype == np.float32 and total.tolist() == [1.5, 2.5, 3.5]
    for wrong, words in [(x * 1j, "imaginary"), (x * 1e300, "out of range"), (["a"] * 3, "not a number")]:
        with pytest.raises(laplan.UsageError, match=words):
            run(x=wrong)
    with pytest.raises(laplan.UsageError, match="read-only"):
        run.bind(total=np.frombuffer(bytes(12), np.float32))


def test_mistakes_carry_the_planners_message(tmp_path: Path) -> None:
    (tmp_path / "typo.ron").write_text(INVDET.read_text().replace('Getri(lu: "lu")', 'Getri(lu: "lv")'))
    with pytest.raises(laplan.PlanError, match=r"(?s)`lv`.*typo\.ron:9:"):
        laplan.load(tmp_path / "typo.ron").prepare()
    with pytest.raises(FileNotFoundError, match="absent.ron"):
        laplan.load(tmp_path / "absent.ron")
    plan = laplan.load(INVDET)
    with pytest.raises(MemoryError):
        plan.prepare(sizes={"batch": 2**25})
    with pytest.raises(laplan.CudaError):
        plan.prepare(backend="cuda", gpu=9999)
    with pytest.raises(laplan.UsageError, match="`n` cannot be -1"):
        plan.prepare(sizes={"n": -1})
    run = plan.prepare(sizes={"n": 3, "batch": 5})
    with pytest.raises(laplan.UsageError, match="no input or output `b`"):
        run(b=MATRICES)
    with pytest.raises(laplan.UsageError, match="no entry `other`"):
        run("other")
    run.close()
    with pytest.raises(laplan.UsageError, match="closed"):
        run()


def test_a_notebook_shows_the_graph() -> None:
    plan = laplan.load(INVDET)
    for picture in (plan._repr_svg_(), plan.prepare(backend="cpu")._repr_svg_()):
        assert "log_det" in "".join(ElementTree.fromstring(picture).itertext())


def test_nvidias_wheel_is_found_and_makes_a_prebuilt_plan(tmp_path: Path) -> None:
    script = """import laplan, sys
sys.stdout.buffer.write(laplan.load(sys.argv[1]).build("sm_90", sizes={"n": 3, "batch": 5}))"""
    # No variable leads to the library, and the kernel cache is empty.
    environment = {"PYTHONPATH": str(Path(laplan.__file__).parents[1]), "HOME": str(tmp_path)}
    prebuilt = subprocess.check_output([sys.executable, "-c", script, INVDET], env=environment)
    assert b"\x7fELF" in prebuilt
    assert_allclose(laplan.parse(prebuilt).prepare()(a=MATRICES)["inverse"], np.linalg.inv(MATRICES), atol=1e-14)


def test_other_threads_go_on_during_a_replay() -> None:
    plan = 'Plan(inputs: { "x": (shape: [999]) }, carry: { "x": "x + 1" }, repeat: (times: 200000))'
    run, state = laplan.parse(plan).prepare(backend="cpu"), np.zeros(999)
    run.bind(x=state)
    finished = threading.Event()

    def replay() -> None:
        run.replay()
        finished.set()

    # With so long an interval, this thread runs again only if the other releases the GIL.
    interval, thread = sys.getswitchinterval(), threading.Thread(target=replay)
    sys.setswitchinterval(1000)
    try:
        thread.start()
        was_running = not finished.is_set()
        thread.join()
    finally:
        sys.setswitchinterval(interval)
    assert was_running and state[0] == 200000


def test_tuning_reaches_the_library() -> None:
    with pytest.raises(laplan.UsageError, match="tuning needs a GPU"):
        laplan.load(INVDET).build(tune=True)
