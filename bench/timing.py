"""Time commands in interleaved rounds, and report each command's median."""

import json
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

PRUNER = str(Path(sys.executable).with_name("pruner"))
Measurements = dict[str, float]

_DEFAULT_ROUNDS = 9
_MAX_SECONDS_PER_COMMAND = 10


@dataclass(frozen=True)
class Command:
    argv: Sequence[str | Path]
    env: Mapping[str, str] = field(default_factory=dict)
    prepare: Callable[[], object] = lambda: None
    """An untimed setup function, called before each run."""

    def run(self) -> float:
        self.prepare()
        start = time.perf_counter()
        result = subprocess.run(self.argv, env=self.env or None, capture_output=True, text=True)
        seconds = time.perf_counter() - start
        if result.returncode:
            sys.exit(f"{' '.join(map(str, self.argv[:8]))} ... failed:\n{result.stderr[-2000:]}")
        return seconds


def reset_directory(directory: str | Path, template: str | Path | None) -> None:
    """Replace `directory` with a copy of `template`, or only delete it if that is None."""
    shutil.rmtree(directory, ignore_errors=True)
    if template:
        shutil.copytree(template, directory)


def consume_stats(cache_directory: str = "cache") -> Any:
    """Return pruner's statistics for `cache_directory`, and reset them to zero."""
    argv = [PRUNER, "stats", "--zero", "--format", "json"]
    return json.loads(subprocess.check_output(argv, env={"PRUNER_CACHE_DIR": cache_directory}))


def measure_interleaved(
    commands: Mapping[str, Command], rounds: int = _DEFAULT_ROUNDS
) -> Measurements:
    """Return the median seconds of each of `commands`. Stop repeating one after 10 s in total."""
    times: dict[str, list[float]] = {name: [] for name in commands}
    for _ in range(rounds):
        for name, command in commands.items():
            if sum(times[name]) < _MAX_SECONDS_PER_COMMAND:
                times[name].append(command.run())
    return {name: statistics.median(samples) for name, samples in times.items()}
