"""Build the link commands to compare for one corpus. They write to the current directory."""

import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bench.timing import PRUNER, Command, reset_directory
from fixtures.toolchains import Icpx
from pruner.util import resources

PARALLEL = f"-fsycl-max-parallel-link-jobs={resources.get_cpu_count()}"
NO_RDC = "-fno-sycl-rdc"
NEW_DRIVER = "--offload-new-driver"
NO_CACHE = {"PRUNER_CACHE": "0"}


@dataclass(frozen=True)
class LinkCommands:
    compiler: Icpx
    flags: Sequence[str]
    inputs: Sequence[str | Path]

    def make_stock_link(self, *extra_flags: str) -> Command:
        argv = ["icpx", "-fsycl", *self.flags, *extra_flags, *self.inputs, "-o", "stock"]
        return Command(argv, self.compiler.env)

    def make_host_link(self) -> Command:
        return Command(["icpx", *self.inputs, "-lsycl", "-o", "host"], self.compiler.env)

    def make_hand_filtered_link(self, kernels: Sequence[Path]) -> Command:
        """Return the fastest stock link: a linker script hides non-`kernels` from the driver."""
        script_lines = (f'INPUT("{path}")\n' for path in self.inputs if path not in kernels)
        Path("host-only.ld").write_text("".join(script_lines))
        argv: list[str | Path] = ["icpx", "-fsycl", *self.flags, PARALLEL, *kernels]
        return Command([*argv, "-Wl,host-only.ld", "-o", "hand"], self.compiler.env)

    def make_pruner_link(self, settings: dict[str, str] = NO_CACHE) -> Command:
        argv = [PRUNER, "icpx", "-fsycl", *self.flags, *self.inputs, "-o", "pruned"]
        return Command(argv, self.compiler.env | {"PRUNER_STRICT": "1"} | settings)

    def make_cached_link(
        self, template: Path | None, settings: dict[str, str] | None = None
    ) -> Command:
        """Return a link whose cache is reset to a copy of `template`, or empty, before each run."""

        command = self.make_pruner_link({"PRUNER_CACHE_DIR": "cache"} | (settings or {}))
        return Command(command.argv, command.env, lambda: reset_directory("cache", template))

    def populate_cache(self, settings: dict[str, str] | None = None) -> Path:
        self.make_cached_link(None, settings).run()
        shutil.rmtree("warm", ignore_errors=True)
        return Path("cache").rename("warm")

    def replace_input(self, old: Path, new: Path) -> LinkCommands:
        return LinkCommands(
            self.compiler, self.flags, [new if path == old else path for path in self.inputs]
        )


def assert_same_kernels() -> None:
    """Exit unless `stock` and `pruned` have the same kernels; otherwise the timing is invalid."""
    result = subprocess.run([PRUNER, "diff", "stock", "pruned"], capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"pruner's output differs from stock's:\n{result.stdout}{result.stderr}")
