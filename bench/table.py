"""Print results as a Markdown table: python3 table.py RESULTS.jsonl...

A cell is the fastest variant with a right answer, in microseconds per step. The ratio is the best peer's
time over the product's, and 0 where the product failed or was over ten times less accurate than the peers.
"""

import json
import math
import statistics
import sys
from collections.abc import Iterable

from cases import Case

PRODUCT = "laplan"
# A workload or a Kalman step is compared with PyTorch in double precision, whose own error then counts as 0. So
# their limits are fixed. In a Kalman step, LAPACK's own arithmetic is up to 15 epsilons from extended precision.
WORKLOAD_EPSILONS = 4096
KALMAN_EPSILONS = 30


def best_times(paths: Iterable[str]) -> dict[str, dict[str, float]]:
    """Case → peer → microseconds; infinite for a wrong or missing answer."""
    rows: dict[str, list[dict]] = {}
    for path in paths:
        for row in map(json.loads, open(path)):
            rows.setdefault(row["case"], []).append(row)
    best: dict[str, dict[str, float]] = {}
    for name, found in rows.items():
        usual = [row["error"] for row in found if row["peer"] != PRODUCT and row.get("error", math.nan) < math.inf]
        case, limit = Case.parse(name), 10 * max(statistics.median(usual or [0]), 0.5)
        limit = WORKLOAD_EPSILONS if case.is_workload else KALMAN_EPSILONS if case.pipeline == "kalman" else limit
        times = best[name] = {}
        for row in found:
            right = row.get("error", math.nan) <= limit
            times[row["peer"]] = min(row["us"] if right else math.inf, times.get(row["peer"], math.inf))
            if not right:
                print("wrong or failed:", row, file=sys.stderr)
    return best


def best_peer(times: dict[str, float]) -> float:
    return min((us for peer, us in times.items() if peer != PRODUCT), default=math.nan)


def main() -> None:
    best = best_times(sys.argv[1:])
    peers = list(dict.fromkeys(peer for times in best.values() for peer in times))
    print("| case | floor |", " | ".join(peers), "| best peer / floor |" + " ratio |" * (PRODUCT in peers))
    print("|---" * (len(peers) + 3 + (PRODUCT in peers)) + "|")
    ratios = []
    for name, times in best.items():
        floor = Case.parse(name).floor_us
        numbers = [floor, *(times.get(peer, math.nan) for peer in peers), best_peer(times) / floor]
        cells = [name, *("" if math.isnan(number) else f"{number:.1f}" for number in numbers)]
        if PRODUCT in times:
            ratios.append(best_peer(times) / times[PRODUCT])
            cells.append(f"{ratios[-1]:.2f}")
        print("|", " | ".join(cells), "|")
    if ratios:
        print(f"\nratio: geometric mean {math.prod(ratios) ** (1 / len(ratios)):.2f}, worst {min(ratios):.2f}")


if __name__ == "__main__":
    main()
