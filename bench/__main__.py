"""`python -m bench [SUITE...]` prints each suite's measurements as a Markdown table."""

import contextlib
import sys
import tempfile
import time
import traceback

from bench.suites import SUITES
from bench.timing import Measurements


def print_measurements(results: Measurements) -> None:
    print("| | seconds | times pruner's |\n|---|--:|--:|")
    for label, value in results.items():
        case, colon, _ = label.rpartition(": ")
        pruner_seconds = results.get(f"{case}{colon}pruner")
        has_ratio = not label.endswith(")")
        ratio = f"{value / pruner_seconds:.1f}" if pruner_seconds and has_ratio else ""
        print(f"| {label} | {value:.3g} | {ratio} |")


def run_suite(name: str) -> bool:
    """Print the table or the error of the suite `name`, and its duration. Return True if it ran."""
    print(f"\n{name}: {SUITES[name].__doc__}\n", flush=True)
    start_time, is_success = time.monotonic(), False
    try:
        with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
            print_measurements(SUITES[name]())
        is_success = True
    except SystemExit as error:
        print(error, file=sys.stderr)
    except Exception:
        traceback.print_exc()
    outcome = "took" if is_success else "FAILED after"
    print(f"\n{name} {outcome} {time.monotonic() - start_time:.0f} s", flush=True)
    return is_success


def main() -> None:
    if unknown := set(sys.argv[1:]) - SUITES.keys():
        sys.exit(f"unknown suite {', '.join(unknown)}; expected one of {', '.join(SUITES)}")
    if failed_names := [name for name in sys.argv[1:] or SUITES if not run_suite(name)]:
        sys.exit(f"failed suites: {', '.join(failed_names)}")


main()
