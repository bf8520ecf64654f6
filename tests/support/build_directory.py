"""A build directory with a real compiler, a private cache and a private temporary directory."""

import json
import shutil
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest

from fixtures.objects import compile_sample
from fixtures.toolchains import CURRENT_ICPX, OLDER_ICPX, get_install_prefix
from pruner.formats.host import descriptor, elf
from pruner.formats.region import map_file

PRUNER = str(Path(sys.executable).with_name("pruner"))
NO_RDC = "-fno-sycl-rdc"
CPU_AOT = "-fsycl-targets=spir64_x86_64"
GPU_AOT = "-fsycl-targets=spir64_gen"
PER_KERNEL = "-fsycl-device-code-split=per_kernel"
NON_STRICT = {"PRUNER_STRICT": "0"}
BOTH_MODES = pytest.mark.parametrize("mode", [[NO_RDC], []], ids=["no-rdc", "rdc"])
WHOLE_ARCHIVE, NO_WHOLE_ARCHIVE = "-Wl,--whole-archive", "-Wl,--no-whole-archive"


def parametrize_by_compiler(name, current, older, fixture="each_build_directory"):
    """Return a mark that pairs each icpx release with its own values of the parameter `name`.

    `current` and `older` map test ids to values. This costs less than the full product.
    """
    cases = [
        pytest.param(compiler, value, id=f"{compiler.name}-{case_id}")
        for compiler, values in ((CURRENT_ICPX, current), (OLDER_ICPX, older))
        for case_id, value in values.items()
    ]
    return pytest.mark.parametrize((fixture, name), cases, indirect=[fixture])


# With each of these marks, one compiler links with RDC and the other without.
RDC_ON_CURRENT = parametrize_by_compiler("mode", {"rdc": []}, {"no-rdc": [NO_RDC]})
RDC_ON_OLDER = parametrize_by_compiler("mode", {"no-rdc": [NO_RDC]}, {"rdc": []})


class BuildDirectory:
    def __init__(self, root, compiler):
        self.compiler = compiler
        self.root = root
        self._link_commands = {}
        self.path = root / "build"
        self.cache_directory = root / "cache"
        self.temporary_directory = root / "tmp"
        self.path.mkdir()
        self.temporary_directory.mkdir()
        utilities = get_install_prefix("utilities")
        excluded_prefixes = ("PRUNER_", "MAKE", "GITHUB_", "MFLAGS")
        self.env = {
            k: v for k, v in compiler.env.items() if not k.startswith(excluded_prefixes)
        } | {
            "PATH": f"{Path(PRUNER).parent}:{utilities}/bin:{compiler.env['PATH']}",
            "PRUNER_STRICT": "1",
            "PRUNER_CACHE_DIR": str(self.cache_directory),
            "XDG_CONFIG_HOME": str(root / "config"),
            "TMPDIR": str(self.temporary_directory),
            "no_proxy": ",".join(["127.0.0.1", compiler.env.get("no_proxy", "")]),
        }

    def __truediv__(self, name):
        return self.path / name

    def compile_host_object(self, name, *flags, out=None):
        """Copy the cached object of `fixtures/sample/<name>.cpp` to `out` and return `out`."""
        out = out or f"{name}.o"
        shutil.copy(compile_sample(self.compiler, name, *flags), self / out)
        return out

    def compile_sycl_object(self, name, *flags, out=None):
        return self.compile_host_object(name, "-fsycl", *flags, out=out)

    def compile_minimal_kernel(self, number, *flags, kernels=1):
        """Return a header-free object with `kernels` kernels from `Bare<number>`. It cannot run."""
        defines = f"-DNUMBER={number}", f"-DKERNELS={kernels}"
        return self.compile_sycl_object("bare", *defines, *flags, out=f"bare{number}.o")

    def compile_queue(self, *flags):
        """Return `queue.o`. To save a slow compile, only the current icpx applies `flags`."""
        return self.compile_sycl_object("queue", *(flags if self.compiler == CURRENT_ICPX else ()))

    def compile_host_units(self):
        """Return the objects that every sample program needs. None contains device code."""
        return [
            self.compile_host_object("main"),
            self.compile_host_object("plain"),
            self.compile_sycl_object("queue"),
        ]

    def compile_program(self, *flags):
        return [*self.compile_host_units(), self.compile_sycl_object("basic", *flags)]

    def create_archive(self, name, *members, options="rcs"):
        self.run("ar", options, name, *members)
        return name

    def start(self, *argv, env=None, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        options.setdefault("cwd", self.path)
        argv, env = list(map(str, argv)), self.env | (env or {})
        return subprocess.Popen(argv, env=env, text=True, errors="replace", **options)

    def run(self, *argv, status=0, **options):
        child = self.start(*argv, **options)
        stdout, stderr = child.communicate(timeout=600)
        assert status in (None, child.returncode), f"status {child.returncode}\n{stdout}{stderr}"
        return subprocess.CompletedProcess(argv, child.returncode, stdout, stderr)

    def run_pruner(self, *args, **options):
        return self.run(PRUNER, *args, **options)

    def read_json_report(self, command, *args, **options):
        return json.loads(self.run_pruner(command, "--format", "json", *args, **options).stdout)

    def link_with_stock(self, *args, out="stock", **options):
        return self.run("icpx", "-fsycl", *args, "-o", out, **options)

    def link_with_pruner(self, *args, out="pruned", **options):
        self._link_commands[self.path / out] = args, options
        return self.run_pruner("icpx", "-fsycl", *args, "-o", out, **options)

    def link_lean(self, *args, out="lean", env=None):
        """Reset the statistics, link with PRUNER_LEAN=1 and return that link's statistics."""
        self.consume_stats()
        self.link_with_pruner(*args, out=out, env={"PRUNER_LEAN": "1"} | (env or {}))
        return self.consume_stats()

    def run_program(self, program):
        return self.run(self / program).stdout

    def run_and_compare_with_lean(self, program="pruned"):
        """Run `program` and return its stdout.

        If `link_with_pruner` produced it, repeat the link with PRUNER_LEAN=1 and assert that the
        lean program has the same stdout.
        """
        stdout = self.run(self / program).stdout
        args, options = self._link_commands.pop(self / program, ((), {}))
        if args and "PRUNER_LEAN" not in self.env | (options.get("env") or {}):
            # A separate cache keeps the test's statistics and cache entries unchanged. The tests
            # of one process share it, because most of them link the same objects.
            lean_cache = self.root.parent / "lean-cache"
            lean_env = {"PRUNER_CACHE_DIR": str(lean_cache), "PRUNER_LEAN": "1"}
            env = (options.get("env") or {}) | lean_env | {"PRUNER_SHARED": "", "PRUNER_TRACE": ""}
            self.link_with_pruner(*args, **options | {"out": self.root / "lean", "env": env})
            assert self.run(self.root / "lean").stdout == stdout
        return stdout

    def consume_stats(self):
        """Return the statistics and reset them to zero."""
        return self.read_json_report("stats", "--zero")

    def assert_same_as_stock(self, *args, run=True, env=None):
        """Link `args` with stock and with pruner; assert equal images and that pruning occurred.

        If `run` is true, also assert that the stock, pruned and lean programs have the same
        stdout, and return it.
        """
        self.link_with_stock(*args, env=env)
        self.link_with_pruner(*args, env=env)
        assert_same_images(self / "stock", self / "pruned")
        stats = self.consume_stats()
        assert stats["units_pruned"] > 0 and not stats["fallbacks"]
        assert not list(self.temporary_directory.glob("pruner-*"))
        if run:
            stdout = self.run_and_compare_with_lean()
            assert stdout == self.run_program("stock") and "threw" not in stdout
            return stdout
        return None


def read_images(path):
    return [
        (i.target, i.entry_names, bytes(i.code), repr(i.properties), i.options)
        for i in descriptor.read_images(elf.ElfFile(map_file(str(path))))
    ]


def read_kernel_images(path):
    """Return the distinct images of `path` that contain kernels, in registration order."""
    images = (
        image for image in read_images(path) if any(name.startswith("_Z") for name in image[1])
    )
    return list(dict.fromkeys(images))


def consume_traced_jobs(directory):
    """Return the job events of the only trace file in `directory`, and delete the file."""
    (path,) = directory.iterdir()
    events = json.loads(path.read_text())["traceEvents"]
    path.unlink()
    return [event for event in events if event["cat"] == "job"]


def assert_same_images(stock, pruned):
    """Assert that `pruned` has the kernel images of `stock`, in the same order.

    Its only other images must be those with device globals or device library metadata, the latter
    without duplicates.
    """
    kernel_images = read_kernel_images(stock)
    assert read_kernel_images(pruned) == kernel_images
    other_images = Counter(image for image in read_images(pruned) if image not in kernel_images)
    retaining_properties = ("devicelib metadata", "device globals")
    assert set(other_images) == {
        image
        for image in read_images(stock)
        if not image[1] and any(name in image[3] for name in retaining_properties)
    }
    assert all(
        count == 1 for image, count in other_images.items() if retaining_properties[0] in image[3]
    )


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"condition still false after {timeout} s"
        time.sleep(0.01)


def write_script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path
