"""Compiles a source with stock icpx and with pruner, and compares the results."""

import re
from collections import Counter
from typing import NamedTuple

from fixtures.toolchains import OLDER_ICPX
from tests.support.build_directory import PRUNER, BuildDirectory

NEW_DRIVER = "--offload-new-driver"
TWO_TARGETS = "-fsycl-targets=spir64_gen,spir64"
KERNEL_TEMPLATE = (
    "template <class Name, class Body> [[clang::sycl_kernel]] void kernel(const Body &body) "
    "{ body(); }\n"
)
"""Submits a kernel without the SYCL headers, which take seconds to parse."""


class CompileOutput(NamedTuple):
    status: int
    stdout: str
    stderr: str
    object_bytes: bytes | None


class CompileDirectory(BuildDirectory):
    def __init__(self, root, compiler):
        super().__init__(root, compiler)
        # Speculation then does not depend on the load of the machine.
        self.env |= {"PRUNER_JOBS": "2", "PRUNER_DEBUG": "1"}

    def write_file(self, name, text):
        (self / name).parent.mkdir(parents=True, exist_ok=True)
        (self / name).write_text(text)

    def run_compile(self, launcher, *flags, source="a.cpp", **options):
        output = self / f"{source}.o"
        output.unlink(missing_ok=True)
        argv = [*launcher, "-fsycl", *flags, "-c", source, "-o", output.name]
        result = self.run(*argv, status=None, **options)
        content = output.read_bytes() if output.exists() else None
        if content and self.compiler == OLDER_ICPX:
            # Its host pass compiles a copy of the source, whose random name is in the object.
            content = re.sub(rb"-[0-9a-f]{6}\.cpp\0", b".cpp\0", content)
        return CompileOutput(result.returncode, result.stdout, result.stderr, content)

    def compile_with_stock(self, *flags, **options):
        return self.run_compile(["icpx"], *flags, **options)

    def compile_with_pruner(self, *flags, **options):
        return self.run_compile([PRUNER, "icpx"], *flags, **options)

    def compare_with_stock(self, *flags, status=0, count=1, **options):
        """Assert stock's result for `count` compiles, and return the counters of the last."""
        expected = self.compile_with_stock(*flags, **options)
        assert expected.status == status, expected.stderr
        for _ in range(count):
            (self.cache_directory / "pruner-ledger.json").unlink(missing_ok=True)
            assert self.compile_with_pruner(*flags, **options) == expected
        assert not list(self.temporary_directory.glob("pruner-*"))
        return self.consume_counters()

    def consume_counters(self):
        """Return the counters and the slow paths' reasons since the last call, in one Counter."""
        stats = self.consume_stats()
        assert not stats["fallbacks"]
        counters = {name: value for name, value in stats.items() if isinstance(value, int)}
        return Counter(counters | stats["slow_compile_paths"])


def format_large_header(name, extra_text=""):
    """Return a header that is large enough to precompile, and parses in milliseconds."""
    declarations = "".join(f"extern int {name}_{'x' * 300}{index};\n" for index in range(2000))
    return f"#ifndef {name}_H\n#define {name}_H\n{declarations}{extra_text}\n#endif\n"
