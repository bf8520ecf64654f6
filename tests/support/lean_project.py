"""A build directory for the tests of lean links, with objects that need no SYCL header."""

import pytest

from fixtures.toolchains import get_amd_flags, get_install_prefix, get_nvidia_flags
from tests.support.build_directory import CPU_AOT, GPU_AOT, BuildDirectory, read_images
from tests.support.kernels import compile_source

SECTIONS = ("-ffunction-sections", "-fdata-sections")
LEAN = {"PRUNER_LEAN": "1"}
PVC = ["-Xs", "-device pvc"]
_TARGET_FLAGS = {
    "spir64": list,
    "cpu": lambda: [CPU_AOT],
    "intel": lambda: [GPU_AOT],
    "nvidia": get_nvidia_flags,
    "amd": get_amd_flags,
}
EACH_TARGET = pytest.mark.parametrize("target", _TARGET_FLAGS)
EACH_LINKER = pytest.mark.parametrize("linker", ["-fuse-ld=bfd", "-fuse-ld=lld", "-fuse-ld=mold"])
_KEEP_ALL_PREFIX = "dropping dead kernels: "


def get_target_flags(target):
    """Return the compile flags and the link flags for `target`."""
    flags = _TARGET_FLAGS[target]()
    return flags, flags + PVC * (target == "intel")


def get_keep_all_reason(stats):
    """Return the only reason in `stats` for which a link kept every kernel."""
    (key,) = (key for key in stats["shortcuts_off"] if key.startswith(_KEEP_ALL_PREFIX))
    return key.removeprefix(_KEEP_ALL_PREFIX)


class LeanProject(BuildDirectory):
    def __init__(self, root, compiler):
        super().__init__(root, compiler)
        self.env["PATH"] += f":{get_install_prefix('mold')}/bin"

    def compile_kernels(self, *names, stem="k", flags=(), prelude="", body="*p += {number}"):
        """Compile a kernel for each of `names`. `use_NAME` refers to it, as a launch does."""
        functions = (
            f'struct {name}; extern "C" const char *use_{name}(int *p) {{'
            f" if (p) submit<{name}>([=] {{ {body.format(number=number)}; }});"
            f' return "_ZTS{len(name)}{name}"; }}'
            for number, name in enumerate(names, 1)
        )
        source = "\n".join([prelude, *functions])
        return compile_source(self, stem, source, "-O2", *SECTIONS, *flags)

    def compile_kernel_with_local_names(self, name, flags):
        """Compile the kernel `name`, with a type and a table that `llvm-link` has to renumber."""
        values = ", ".join(str(index * index + len(name)) for index in range(9))
        prelude = f"""namespace {{ struct Pair {{ int first[{len(name)}], second; }}; }}
            static const int TABLE[] = {{{values}}};"""
        body = "Pair *pairs = (Pair *)p; pairs[*p].second = TABLE[pairs[1].first[*p]]"
        return self.compile_kernels(name, stem=name, flags=flags, prelude=prelude, body=body)

    def compile_c(self, stem, source, *flags):
        (self / f"{stem}.c").write_text(source)
        self.run("icx", "-fPIC", *SECTIONS, *flags, "-c", f"{stem}.c")
        return f"{stem}.o"

    def compile_caller(self, function, *callees, stem=None):
        """Compile `function`, which calls each of `callees`."""
        declarations = "".join(f"void *{callee}(void *);" for callee in callees)
        calls = "".join(f"{callee}(0);" for callee in callees)
        source = f"{declarations} int {function}() {{ {calls} return 0; }}"
        return self.compile_c(stem or function, source)

    def read_kernels(self, path="lean"):
        """Return the kernels in the images of `path`, without `_ZTS` and the length of the name."""
        names = (name for image in read_images(self / path) for name in image[1])
        return {name[4:].lstrip("0123456789") for name in names if name.startswith("_ZTS")}

    def assert_lean_link_keeps(self, expected_kernels, *args):
        """Link `args` lean, and require that the analysis ran and kept `expected_kernels`."""
        assert not self.link_lean(*args)["shortcuts_off"]
        assert self.read_kernels() == expected_kernels

    def assert_lean_link_keeps_all(self, expected_reason, *args):
        """Link `args` lean, and require that `Live` and `Dead` stay for `expected_reason`."""
        stats = self.link_lean(*args)
        assert expected_reason in get_keep_all_reason(stats) and stats["kernels_dropped"] == 0
        assert self.read_kernels() == {"Live", "Dead"}
