"""The GPU benchmarks: ``python -m bench.gpu FILE``.

The file is written anew after each row, so that a failure or a run cut short loses nothing else.
"""

import argparse
import os
import sys
import time
import traceback
from pathlib import Path

os.environ.setdefault("SCIPY_ARRAY_API", "1")  # scikit-learn needs this before SciPy is imported

from bench import gpu_parts
from bench.gpu_machine import Bench
from gpupca._check import page


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--small", action="store_true", help="tiny inputs, to check this script")
    parser.add_argument("--seconds", type=float, default=270, help="start nothing after this long")
    parser.add_argument(
        "--parts", nargs="+", choices=gpu_parts.PARTS, default=list(gpu_parts.PARTS)
    )
    args = parser.parse_args(arguments)
    deadline = time.monotonic() + args.seconds
    machine = Bench(args.device, args.small)
    done = f"# Benchmarks on {machine.name}\n\n{page.processor()}; {page.versions()}\n"
    failed = []
    for index, name in enumerate(args.parts):
        # A part may use twice its even share, so that a slow one does not starve the last.
        share = 2 * (deadline - time.monotonic()) / (len(args.parts) - index + 1)
        ends, rows = time.monotonic() + share, []
        try:
            for row in gpu_parts.PARTS[name](machine):
                rows.append(row)
                if "failure" in row and row.get("contender", "gpupca").startswith("gpupca"):
                    failed.append(name)
                    print(row["failure"], file=sys.stderr)
                args.file.write_text(done + _section(name, rows))
                if time.monotonic() > ends:
                    rows.append({"note": "stopped for lack of time"})
                    break
        except Exception:
            traceback.print_exc()
            rows.append({"failure": traceback.format_exc()})
            failed.append(name)
        done += _section(name, rows)
        args.file.write_text(done)
        machine.release()
    print(f"failed: {', '.join(dict.fromkeys(failed))}" if failed else "every part ran")
    return int(bool(failed))


def _section(name, rows):
    header = list(dict.fromkeys(key for row in rows for key in row))
    cells = [[_cell(key, row.get(key, "")) for key in header] for row in rows]
    return f"\n## {name}\n\n{page.table(header, cells)}\n"


def _cell(key, value):
    if isinstance(value, float):
        return page.duration(value) if key in ("warm", "first") else f"{value:.3g}"
    return (str(value).strip().splitlines() or [""])[-1][:100]


if __name__ == "__main__":
    sys.exit(main())
