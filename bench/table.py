"""Print results as a Markdown table: python3 table.py RESULTS.jsonl [SUITE or CASE]...

A time is that of the fastest variant with a right answer, in microseconds per step. The ratio is the best peer's
time over the product's, and 0 where the product failed or was over ten times less accurate than the peers.
A ratio is bold where it is under 1.5 and the product is not within 1.3 times the floor.
"""

import argparse
import json
import math
import statistics
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from cases import Case, select

PRODUCT = "laplan"
# A workload is compared with PyTorch in double precision, whose own error then counts as 0. So its limit is fixed.
WORKLOAD_EPSILONS = 4096
LEAST_RATIO = 1.5
NEAR_FLOOR = 1.3


@dataclass(frozen=True)
class Result:
    case: Case
    us: float  # infinite for a wrong or missing answer
    peer: str
    peer_us: float  # NaN if no peer has a right answer
    floor_us: float  # NaN for a workload, and on the CPU

    @property
    def ratio(self) -> float:
        return self.peer_us / self.us

    @property
    def over_floor(self) -> float:
        return self.us / self.floor_us

    @property
    def falls_short(self) -> bool:
        return self.ratio < LEAST_RATIO and self.over_floor > NEAR_FLOOR


def judge(case: Case, rows: list[dict[str, Any]]) -> Result:
    usual = [row["error"] for row in rows if row["peer"] != PRODUCT and row.get("error", math.nan) < math.inf]
    limit = WORKLOAD_EPSILONS if case.is_workload else 10 * max(statistics.median(usual or [0]), 0.5)
    right = []
    for row in rows:
        if row.get("error", math.nan) <= limit:
            right.append((row["us"], row["peer"]))
        else:
            print("wrong or failed:", row, file=sys.stderr)
    peer_us, peer = min((time for time in right if time[1] != PRODUCT), default=(math.nan, ""))
    us = min((us for us, who in right if who == PRODUCT), default=math.inf)
    return Result(
        case, us, peer, peer_us, math.nan if any(row.get("device") == "cpu" for row in rows) else case.floor_us
    )


def results(path: str, names: list[str]) -> Iterator[Result]:
    """Those of the suites and cases named, or all that the file has."""
    rows: dict[Case, list[dict[str, Any]]] = {}
    with open(path) as lines:
        for row in map(json.loads, lines):
            rows.setdefault(Case.parse(row["case"]), []).append(row)
    for case in select(names) if names else rows:
        if case in rows:
            yield judge(case, rows[case])
        else:
            print("not run:", case.name, file=sys.stderr)


def cell(number: float) -> str:
    return "" if math.isnan(number) else f"{number:,.{int(number < 99.95)}f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results")
    parser.add_argument("cases", nargs="*")
    parser.add_argument("--worst-first", action="store_true")
    args = parser.parse_intermixed_args()
    found = list(results(args.results, args.cases))
    if args.worst_first:
        found.sort(key=lambda result: (not result.falls_short, math.isnan(result.ratio), result.ratio))
    print("| case | Laplan | best peer | its time | ratio | over floor |\n|---|--:|---|--:|--:|--:|")
    for result in found:
        ratio = f"**{result.ratio:.2f}**" if result.falls_short else f"{result.ratio:.2f}"
        cells = [result.case.name, cell(result.us), result.peer, cell(result.peer_us), ratio, cell(result.over_floor)]
        print("|", " | ".join(cells), "|")
    if ratios := [result.ratio for result in found if not math.isnan(result.ratio)]:
        print(f"| geometric mean of {len(ratios)} | | | | {math.prod(ratios) ** (1 / len(ratios)):.2f} | |")


if __name__ == "__main__":
    main()
