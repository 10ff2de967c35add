"""A prepared plan: calling it, and replaying it on bound arrays."""

from threading import Lock
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._errors import ItemFailed, UsageError
from ._kinds import DTYPES, HOST, NUMPY, Kind, Slot, kind_of
from ._native import Run as NativeRun

_NAMES = {np.dtype(numpy): name for name, numpy in DTYPES.items()}

# Runs that are part of a captured graph. Nothing says when that graph is gone, so they are kept until closed.
_recorded: set["Run"] = set()


class Run:
    """A plan that is ready to call, from `Plan.prepare`. Threads that share one take turns."""

    def __init__(self, native: NativeRun, check: bool) -> None:
        self.sizes = dict(native.sizes())
        """The value of each size."""
        self.gpu = native.gpu
        """The number of the GPU that it runs on, or None on the CPU."""
        self.note = native.note()
        """Why "auto" chose the CPU, or why a prebuilt plan was planned again."""
        self._open: NativeRun | None = native
        self._checks, self._lock = check, Lock()
        self._slots: dict[str, Slot] = {}
        self._results: dict[str, list[Slot]] = {}
        self._bound: dict[str, Any] = {}
        # The kind of results, and the kind whose current stream orders the run's work.
        self._kind = self._ordering = NUMPY

    def __call__(self, entry: str = "main", /, **arrays: Any) -> dict[str, Any]:
        """Replays an entry, and returns its outputs and carried inputs as new arrays of the arguments' kind.

        An input that is left out stays as it was. An array that is passed under an output's name is written in place
        of a new one, as is one that is bound. No other array is ever written.
        """
        with self._lock:
            native, kinds = self._native, self._adopt(arrays)
            slots = self._results.get(entry) or self._look_up(entry)
            kind, results, bindings, lent = self._kind, {}, [], []
            on_gpu = kind.gpu == self.gpu
            for name, array in arrays.items():
                slot = self._slot(name)
                if slot.is_input:
                    if capsule := self._give(slot, array, kinds[name]):
                        bindings.append((name, capsule))
                elif slot in slots:
                    self._require_mutable(slot, kinds[name])
                    results[name] = array
                else:
                    raise UsageError(f"entry `{entry}` does not compute `{name}`")
                if self._bound.pop(name, None) is not None and not slot.is_input:
                    native.unbind(name)

            later = []
            for slot in slots:
                name = slot.name
                if name in self._bound:
                    results[name] = self._bound[name]
                    continue
                if name in results:
                    is_direct = kinds[name].gpu == self.gpu
                    if not is_direct:
                        _require_type(slot, results[name])
                else:
                    results[name] = kind.empty(slot) if on_gpu and not slot.is_copied else None
                    is_direct = results[name] is not None
                if is_direct:
                    bindings.append((name, kind.export(results[name])))
                    lent.append(name)
                else:
                    later.append(slot)

            if bindings:
                native.bind(bindings)
            try:
                is_recorded = self._replay(entry)
            finally:
                for name in lent:
                    native.unbind(name)
            for slot in later:
                if results[slot.name] is None:
                    results[slot.name] = self._take(slot)
                else:
                    results[slot.name][...] = kinds[slot.name].from_host(self._read(slot))
            if self._checks and not is_recorded:
                try:
                    native.check()
                except ItemFailed as failure:
                    failure.results = results
                    raise
            return results

    def bind(self, /, **arrays: Any) -> None:
        """Makes replays use these arrays as they are, until each is replaced or bound to None.

        Each is on the run's device, and has the dtype, shape and strides that the plan gives it. A carry updates it.
        """
        with self._lock:
            given = {name: array for name, array in arrays.items() if array is not None}
            kinds = self._adopt(given)
            for name in given:
                self._require_mutable(self._slot(name), kinds[name])
            for name in arrays.keys() - given.keys():
                self._native.unbind(name)
                self._bound.pop(name, None)
            self._native.bind([(name, kinds[name].export(array)) for name, array in given.items()])
            self._bound.update(given)

    def replay(self, entry: str = "main") -> None:
        """Starts a replay on the current stream of the arrays' library. It makes no arrays, and checks nothing."""
        with self._lock:
            self._replay(entry)

    def set_count(self, count: int) -> None:
        """Makes later replays cover the first `count` items of the varying size. In a new array the rest are junk."""
        with self._lock:
            if count < 0:
                raise UsageError(f"the count cannot be {count}")
            self._require_host("setting the count")
            self._native.set_count(count)

    def read(self, name: str) -> Any:
        """A copy of an input, or of an output as `replay` left it."""
        with self._lock:
            return self._take(self._slot(name))

    def check(self) -> None:
        """Waits, and raises ItemFailed, once, for the first item that failed since the last check."""
        with self._lock:
            self._require_host("a check")
            self._native.check()

    def poll(self) -> bool:
        """Looks at the status without waiting or taking it. One call asks a GPU; a later one is True, or raises."""
        with self._lock:
            self._require_host("a poll")
            return self._native.poll()

    def explain(self) -> str:
        """The launches and the memory map, as `laplan explain` shows them."""
        with self._lock:
            return self._native.explain()

    def close(self) -> None:
        """Waits, and frees the run's memory now. A graph that captured it must not be launched again."""
        with self._lock:
            self._open = None
            self._bound.clear()
            _recorded.discard(self)

    def _repr_svg_(self) -> str:
        with self._lock:
            return self._native.svg()

    @property
    def _native(self) -> NativeRun:
        if self._open is None:
            raise UsageError("the run is closed")
        return self._open

    def _slot(self, name: str) -> Slot:
        return self._slots.get(name) or self._slots.setdefault(name, Slot(*self._native.describe(name)))

    def _look_up(self, entry: str) -> list[Slot]:
        return self._results.setdefault(entry, [self._slot(name) for name in self._native.results(entry)])

    def _adopt(self, arrays: dict[str, Any]) -> dict[str, Kind]:
        """The kind of each array. Results take that of one on a GPU, or else of the first that is not a scalar."""
        kinds, chosen = {}, None
        for name, array in arrays.items():
            kind = kinds[name] = kind_of(array)
            if kind.gpu != HOST:
                if self.gpu is not None and self.gpu != kind.gpu:
                    raise UsageError(f"`{name}` is on GPU {kind.gpu}, and the plan runs on GPU {self.gpu}")
                if chosen and chosen.gpu != HOST and chosen is not kind:
                    raise UsageError(f"`{name}` is of another library than the other arrays on the GPU")
                chosen = kind
            elif not chosen and np.ndim(array) > 0:
                chosen = kind
        if chosen:
            self._kind = chosen
            if chosen.gpu == self.gpu:
                self._ordering = chosen
        return kinds

    def _replay(self, entry: str) -> bool:
        is_recorded = self._native.replay(entry, self._ordering.stream())
        if is_recorded:
            _recorded.add(self)
        elif not self._ordering.is_mutable:
            self._native.wait()
        return is_recorded

    def _require_host(self, what: str) -> None:
        """Puts the run behind the current stream, for something that the host takes part in."""
        stream = self._ordering.stream()
        if stream is not None and self._native.join(stream):
            raise UsageError(f"{what} cannot be captured in a graph")

    def _require_mutable(self, slot: Slot, kind: Kind) -> None:
        if slot.is_written and not kind.is_mutable:
            raise UsageError(f"the plan writes `{slot.name}`, and this array is immutable")

    def _give(self, slot: Slot, array: Any, kind: Kind) -> object | None:
        """Copies an array into an input, or returns a capsule to bind it by."""
        if kind.gpu == self.gpu and (capsule := self._in_layout(slot, array, kind)):
            if not slot.is_copied:
                return capsule
            self._native.write_on(slot.name, capsule, kind.stream())
            return None
        self._require_host(f"copying `{slot.name}` from the host")
        host = kind.to_host(array)
        if host.dtype.kind not in "biufc":
            raise UsageError(f"the array for `{slot.name}` holds {host.dtype}, which is not a number")
        # The executor converts further, and refuses to lose an imaginary part or a fraction, or to overflow.
        widest = np.complex128 if host.dtype.kind == "c" else np.float64
        host = np.asarray(host, host.dtype if host.dtype in _NAMES else widest, order="C")
        self._native.write(slot.name, _NAMES[host.dtype], host.shape, _bytes(host))
        return None

    def _in_layout(self, slot: Slot, array: Any, kind: Kind) -> object | None:
        """A capsule of an array on the GPU or, if its strides are not the plan's, of a copy that its library makes."""
        capsule = kind.export(array := kind.resolve(array))
        if self._native.has_layout(slot.name, capsule):
            return capsule
        if not kind.is_mutable or (copy := kind.empty(slot)) is None:
            return None
        copy[...] = array
        return kind.export(copy)

    def _read(self, slot: Slot) -> NDArray[Any]:
        self._require_host(f"copying `{slot.name}` to the host")
        host = np.empty(slot.shape, slot.dtype)
        self._native.read(slot.name, _bytes(host))
        return host

    def _take(self, slot: Slot) -> Any:
        kind = self._kind
        if kind.gpu != self.gpu or (copy := kind.empty(slot)) is None:
            return kind.from_host(self._read(slot))
        self._native.read_on(slot.name, kind.export(copy), kind.stream())
        if not kind.is_mutable:
            self._native.wait()
        return copy


def _bytes(dense: NDArray[Any]) -> NDArray[np.uint8]:
    return dense.reshape(-1).view(np.uint8)


def _require_type(slot: Slot, array: Any) -> None:
    found = str(getattr(array, "dtype", type(array).__name__)).rpartition(".")[2], tuple(np.shape(array))
    if found != (slot.dtype, slot.shape):
        raise UsageError(f"the array for `{slot.name}` is {found[0]} {found[1]}, and not {slot.dtype} {slot.shape}")
