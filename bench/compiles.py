"""Benchmark the time from an edit to the linked program, and a small full build."""

import itertools
import shlex
import shutil
import statistics
import subprocess
import sys
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from bench.gpu import GPU_AOT
from bench.links import PARALLEL
from bench.timing import PRUNER, Command, Measurements, consume_stats, measure_interleaved
from fixtures.objects import SOURCE_DIRECTORY, compile_sample
from fixtures.toolchains import CURRENT_ICPX, get_tool_path

KERNEL_SOURCE, HOST_SOURCE = "kernels", "host_api"
STOCK, DEFAULT, FAST = "stock", "pruner", "pruner with fast_compile"

_ROUNDS = 5
# An edit adds a new constant to this expression of the source.
_EDITED_EXPRESSIONS = {KERNEL_SOURCE: "? EDIT", HOST_SOURCE: "is_in_order()"}
# The second compile of a source builds its PCH.
_WARM_UP_COUNTS = {STOCK: 1, DEFAULT: 1, FAST: 2}
_EXPECTED_COUNTERS = {
    (KERNEL_SOURCE, DEFAULT): ("speculation_hits",),
    (KERNEL_SOURCE, FAST): ("pch_uses",),
    (HOST_SOURCE, FAST): ("device_passes_skipped", "pch_uses"),
}
_edit_numbers = itertools.count(1)


@dataclass(frozen=True)
class Build:
    """One contender's objects, program and caches, in the directory `name`."""

    name: str
    compile_flags: Sequence[str]
    link_flags: Sequence[str] = ()

    @property
    def directory(self) -> Path:
        return Path(self.name).absolute()

    def make_compile_argv(self, source: str) -> list[str]:
        # CMake also passes absolute paths. A PCH ends before a header with a relative path.
        source_path = Path(f"{source}.cpp").absolute()
        args = ["-DNUMBER=1", "-c", str(source_path), "-o", f"{self.directory}/{source}.o"]
        return [*self._make_driver_argv(), *args]

    def make_link_argv(self, sources: Sequence[str], objects: Sequence[Path]) -> list[str]:
        inputs = [*map(str, objects), *(f"{self.directory}/{source}.o" for source in sources)]
        flags = [*self.link_flags, *[PARALLEL] * (self.name == STOCK)]
        return [*self._make_driver_argv(), *flags, *inputs, "-o", f"{self.directory}/app"]

    def make_command(self, *argvs: Sequence[str], **variables: str) -> Command:
        """Return a command that runs `argvs` in sequence, with the extra `variables`."""
        env = CURRENT_ICPX.env | {
            "PRUNER_CACHE_DIR": f"{self.directory}/cache",
            "PRUNER_FAST_COMPILE": str(self.name == FAST),
            "PRUNER_STRICT": "1",
        }
        if self.name == STOCK:
            env |= {"NEO_CACHE_PERSISTENT": "1", "NEO_CACHE_DIR": f"{self.directory}/cache"}
        return Command(["sh", "-ec", "\n".join(map(shlex.join, argvs))], env | variables)

    def reset_directory(self) -> None:
        shutil.rmtree(self.directory, ignore_errors=True)
        self.directory.mkdir()
        (self.directory / "cache").mkdir(0o700)

    def consume_stats(self) -> Mapping[str, int]:
        return dict(consume_stats(f"{self.directory}/cache"))

    def _make_driver_argv(self) -> list[str]:
        return [*[PRUNER] * (self.name != STOCK), "icpx", "-fsycl", "-O2", *self.compile_flags]


class EditedProgram:
    """A program in the current directory, which each of `builds` rebuilds after an edit."""

    def __init__(self, builds: Sequence[Build], sources: Sequence[str], *flags: str) -> None:
        """Build `sources`, and warm the caches. `flags` apply to the one other SYCL object."""
        self.builds = builds
        self._sources = sources
        self._objects = [
            compile_sample(CURRENT_ICPX, "main"),
            compile_sample(CURRENT_ICPX, "queue", "-fsycl", *flags),
        ]
        _copy_samples("device.hpp", "sample.hpp", *(f"{source}.cpp" for source in sources))
        warm_up_commands = []
        for build in builds:
            build.reset_directory()
            compiles = [build.make_compile_argv(source) for source in sources]
            link = build.make_link_argv(sources, self._objects)
            argvs = [*compiles * _WARM_UP_COUNTS[build.name], link]
            warm_up_commands.append(build.make_command(*argvs))
        with ThreadPoolExecutor() as executor:
            list(executor.map(Command.run, warm_up_commands))
        for build in builds:
            build.consume_stats()

    def measure_edit(
        self, source: str, rounds: int, runs_program: bool = False, checks_fast_path: bool = True
    ) -> Measurements:
        """Return each build's median seconds for a new edit of `source` in each of `rounds`.

        Exit if an object differs from stock's, or with `checks_fast_path` if the median round
        missed one, as it does on a busy machine.
        """
        seconds: dict[str, list[float]] = defaultdict(list)
        fast_round_counts: Counter[str] = Counter()
        builds = [
            build
            for build in self.builds
            if build.name == STOCK or (source, build.name) in _EXPECTED_COUNTERS
        ]
        for _ in range(rounds):
            _edit_source(source)
            for build in builds:
                argvs = [
                    build.make_compile_argv(source),
                    build.make_link_argv(self._sources, self._objects),
                    *[[f"{build.directory}/app"]] * runs_program,
                ]
                seconds[build.name].append(build.make_command(*argvs).run())
                stats, names = build.consume_stats(), _EXPECTED_COUNTERS.get((source, build.name))
                fast_round_counts[build.name] += all(stats[name] for name in names or ())
                _assert_same_object(build, source)
        for build in builds:
            if checks_fast_path and 2 * fast_round_counts[build.name] <= rounds:
                names = _EXPECTED_COUNTERS[source, build.name]
                sys.exit(f"{build.name}: most compiles of {source}.cpp lack one of {names}")
            if build.name == FAST and "-g" in build.compile_flags:
                # This compares the device code, which `_assert_same_object` omits with -g.
                argv = build.make_compile_argv(source)
                build.make_command(argv, PRUNER_FAST_COMPILE="verify").run()
                build.consume_stats()
        return {name: statistics.median(samples) for name, samples in seconds.items()}


def measure_compile_edits() -> Measurements:
    """From an edit to the linked program, for bmg-g21; stock is parallel, with ocloc's cache"""
    results: Measurements = {}
    for flags in ([], ["-g"]):
        builds = [
            Build(STOCK, [GPU_AOT, *flags], ["-Xs", "-device bmg-g21 -allow_caching"]),
            Build(DEFAULT, [GPU_AOT, *flags], ["-Xs", "-device bmg-g21"]),
            Build(FAST, [GPU_AOT, *flags], ["-Xs", "-device bmg-g21"]),
        ]
        program = EditedProgram(builds, [KERNEL_SOURCE, HOST_SOURCE], GPU_AOT)
        kernel_seconds = program.measure_edit(KERNEL_SOURCE, _ROUNDS)
        host_seconds = program.measure_edit(HOST_SOURCE, _ROUNDS)
        for case, seconds, name in (
            ("a kernel's body", kernel_seconds, DEFAULT),
            ("a kernel's body, fast_compile", kernel_seconds, FAST),
            ("a source with no device code, fast_compile", host_seconds, FAST),
        ):
            label = ", ".join([case, *flags])
            results |= {f"{label}: stock": seconds[STOCK], f"{label}: pruner": seconds[name]}
    return results


def measure_full_build() -> Measurements:
    """make -j2 of four SYCL sources and their link, default settings, nothing cached"""
    sources = [KERNEL_SOURCE, "basic", HOST_SOURCE, "queue"]
    _copy_samples("device.hpp", "sample.hpp", *(f"{source}.cpp" for source in sources))
    main_object = compile_sample(CURRENT_ICPX, "main")
    builds = [Build(STOCK, []), Build(DEFAULT, [])]
    commands = {}
    for build in builds:
        link = shlex.join(build.make_link_argv(sources, [main_object]))
        rules = [f".PHONY: {' '.join(sources)}", f"app: {' '.join(sources)}\n\t{link}"]
        rules += [f"{name}:\n\t{shlex.join(build.make_compile_argv(name))}" for name in sources]
        Path(f"{build.name}.mk").write_text("\n".join(rules))
        command = build.make_command(["make", "-j2", "-f", f"{build.name}.mk"])
        commands[build.name] = Command(command.argv, command.env, build.reset_directory)
    rounds = [measure_interleaved(commands, rounds=1) for _ in range(_ROUNDS)]
    if (compile_count := builds[1].consume_stats()["compiles"]) != len(sources):
        sys.exit(f"pruner handled {compile_count} compiles; expected {len(sources)}")
    for source in sources:
        _assert_same_object(builds[1], source)
    results = {name: statistics.median(times[name] for times in rounds) for name in commands}
    return results | {"pruner's share of stock's time (%)": 100 * results[DEFAULT] / results[STOCK]}


def _copy_samples(*names: str) -> None:
    for name in names:
        shutil.copyfile(SOURCE_DIRECTORY / "sample" / name, name)


def _edit_source(source: str) -> None:
    text = (SOURCE_DIRECTORY / f"sample/{source}.cpp").read_text()
    expression = _EDITED_EXPRESSIONS[source]
    if expression not in text:
        sys.exit(f"cannot edit {source}.cpp: it does not contain {expression!r}")
    edited_text = text.replace(expression, f"{expression} + {next(_edit_numbers)}")
    Path(f"{source}.cpp").write_text(edited_text)


def _assert_same_object(build: Build, source: str) -> None:
    """Exit unless the object of `source` equals stock's; with -g, in its host code and data."""
    paths = [Path(STOCK, f"{source}.o"), build.directory / f"{source}.o"]
    if "-g" in build.compile_flags:
        # Stock writes random temporary names into debug information, also the device code's.
        strip = [get_tool_path("objcopy"), "--strip-debug", "-R", "__CLANG_OFFLOAD_BUNDLE__*"]
        for path in paths:
            subprocess.run([*strip, path, path.with_suffix(".stripped")], check=True)
        paths = [path.with_suffix(".stripped") for path in paths]
    if paths[0].read_bytes() != paths[1].read_bytes():
        sys.exit(f"{paths[1]} differs from {paths[0]}")
