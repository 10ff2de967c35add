"""Plot the ratio to the best peer, and the distance from the floor, against n.

python3 plot.py RESULTS.jsonl PICTURE.png [SUITE or CASE]...
"""

import math
import sys

from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from cases import PIPELINES
from table import LEAST_RATIO, NEAR_FLOOR, results

SHAPES = "osD"


def style(pipeline: str) -> dict[str, object]:
    index = list(PIPELINES).index(pipeline)
    return {"color": colormaps["tab10"](index % 10), "marker": SHAPES[index // 4], "linestyle": "", "alpha": 0.85}


def main() -> None:
    found = [result for result in results(sys.argv[1], sys.argv[3:]) if not result.case.is_workload]
    figure = Figure(figsize=(11, 4.4), layout="constrained")
    ratio, floor = figure.subplots(1, 2, sharex=True)
    for result in found:
        look = style(result.case.pipeline) | {"markersize": 4 + 1.4 * math.log10(result.case.batch)}
        ratio.plot(result.case.n, result.ratio, **look)
        floor.plot(result.case.n, result.over_floor, **look)
    panels = [
        (ratio, "Best peer's time over Laplan's", LEAST_RATIO),
        (floor, "Laplan's time over the floor", NEAR_FLOOR),
    ]
    for axes, title, mark in panels:
        axes.set(title=title, xlabel="n")
        axes.loglog(base=2)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter("{x:g}")
        axes.grid(alpha=0.25)
        axes.axhline(1, color="black", linewidth=0.8)
        axes.axhline(mark, color="black", linewidth=0.8, linestyle=":")
    drawn = [name for name in PIPELINES if any(result.case.pipeline == name for result in found)]
    keys = [Line2D([], [], label=name, **style(name)) for name in drawn]
    figure.legend(handles=keys, loc="outside right center", title="Larger marks are\nlarger batches.", frameon=False)
    figure.savefig(sys.argv[2], dpi=90)


if __name__ == "__main__":
    main()
