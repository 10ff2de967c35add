"""Where the plans and the `laplan` binary are. `LAPLAN` names another binary."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
PLANS = ROOT / "plans"
LAPLAN = os.environ.get("LAPLAN", ROOT / "target/release/laplan")


def report(*arguments: str | Path) -> dict[str, Any]:
    return json.loads(subprocess.check_output([LAPLAN, *arguments, "--json"]))
