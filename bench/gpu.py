"""The GPU benchmarks: ``python -m bench.gpu FOLDER``. `--cpu` checks this script at small size.

Each part writes its own file as it goes, so that one failure loses nothing else.
"""

import argparse
import json
import os
import sys
import time
import traceback
from pathlib import Path

os.environ.setdefault("SCIPY_ARRAY_API", "1")  # scikit-learn needs this before SciPy is imported

from bench import gpu_parts, report
from bench.gpu_machine import Machine


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cpu", action="store_true", help="no GPU: tiny inputs on NumPy")
    parser.add_argument("--seconds", type=float, default=270, help="start nothing after this long")
    parser.add_argument(
        "--parts", nargs="+", choices=gpu_parts.PARTS, default=list(gpu_parts.PARTS)
    )
    args = parser.parse_args(arguments)
    args.folder.mkdir(parents=True, exist_ok=True)
    machine, deadline, failed = Machine(args.cpu), time.monotonic() + args.seconds, []
    for index, name in enumerate(args.parts):
        # A part may use twice its even share, so that a slow one does not starve the last.
        share = 2 * (deadline - time.monotonic()) / (len(args.parts) - index + 1)
        ends, rows = time.monotonic() + share, []
        try:
            for row in gpu_parts.PARTS[name](machine):
                rows.append(row)
                if "failure" in row and row.get("contender", "gpupca").startswith("gpupca"):
                    failed.append(name)
                _write(args.folder, name, machine, rows)
                if time.monotonic() > ends:
                    rows.append({"note": "stopped for lack of time"})
                    break
        except Exception:
            rows.append({"failure": traceback.format_exc()})
            failed.append(name)
        print(_write(args.folder, name, machine, rows), flush=True)
        machine.release()
    print(f"failed: {', '.join(dict.fromkeys(failed))}" if failed else "every part ran")
    return int(bool(failed))


def _write(folder, name, machine, rows):
    header = list(dict.fromkeys(key for row in rows for key in row))
    cells = [[_cell(key, row.get(key, "")) for key in header] for row in rows]
    text = f"## {name} on {machine.name}\n\n{report.markdown(header, cells)}\n"
    (folder / f"{name}.json").write_text(
        json.dumps({"machine": machine.name, "rows": rows}, indent=1)
    )
    (folder / f"{name}.md").write_text(text)
    return text


def _cell(key, value):
    if isinstance(value, float):
        return report.duration(value) if key in ("warm", "cold") else f"{value:.3g}"
    return (str(value).strip().splitlines() or [""])[-1][:100]


if __name__ == "__main__":
    sys.exit(main())
