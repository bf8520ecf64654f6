"""Generated SYCL programs print stock's output, and keep exactly their reachable kernels."""

import tempfile
from pathlib import Path
from typing import NamedTuple

from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from fixtures.toolchains import CURRENT_ICPX
from tests.support.build_directory import NO_RDC, PER_KERNEL
from tests.support.lean_project import SECTIONS, LeanProject

UNIT_FLAGS = {1: ["-O0"], 2: ["-O2"], 3: ["-O0", "-flto"], 4: ["-O2", "-flto"]}
KERNEL_INDEXES = range(1, 7)
LOCATIONS = ["object", "archive", "plugin"]
# An object for `-flto` is a bundle, which no linker reads from an archive.
UNIT_LOCATIONS = {
    unit: st.sampled_from(["object", "plugin"] if "-flto" in flags else LOCATIONS)
    for unit, flags in UNIT_FLAGS.items()
}

# Each template defines `enter_@`, the only caller of the function `KERNEL`.
CALL_TEMPLATES = {
    "call": "long enter_@() { return KERNEL(); }",
    "pointer": """long (*volatile table_@[])() = {0, KERNEL};
        long enter_@() { return table_@[1](); }""",
    "virtual": """struct Derived_@ : Base { long run() override { return KERNEL(); } };
        long enter_@() { Base *volatile object = new Derived_@; return object->run(); }""",
    "section": """__attribute__((section("registry_@"), used)) long (*entry_@)() = KERNEL;
        extern "C" long (*__start_registry_@[])();
        long enter_@() { return __start_registry_@[0](); }""",
    "dlsym": """extern "C" long exported_@() { return KERNEL(); }
        long enter_@() { return call_symbol(RTLD_DEFAULT, "exported_%s", "@"); }""",
}
PRELUDE = """#include <cstdio>
#include <dlfcn.h>
struct Base { virtual long run() = 0; };
long call_symbol(void *library, const char *format, const char *suffix) {
  char name[40];
  std::snprintf(name, sizeof name, format, suffix);
  return reinterpret_cast<long (*)()>(dlsym(library, name))();
}
"""


class Call(NamedTuple):
    template: str
    caller: str | None


class Program(NamedTuple):
    locations: dict[int, str]
    calls: dict[tuple[int, int], Call]
    """The calls by unit and kernel index."""
    host_flags: list[str]
    link_flags: list[str]


PROGRAMS = st.builds(
    Program,
    st.fixed_dictionaries(UNIT_LOCATIONS),
    st.dictionaries(
        st.tuples(st.sampled_from(list(UNIT_FLAGS)), st.sampled_from(KERNEL_INDEXES)),
        st.builds(
            Call,
            st.sampled_from(list(CALL_TEMPLATES)),
            st.sampled_from(["main", "constructor", None]),
        ),
        min_size=8,
    ),
    st.sampled_from([["-O0"], ["-O2"], ["-O0", "-flto"], ["-O2", "-flto"]]),
    st.sampled_from([[], [PER_KERNEL], [NO_RDC], ["-fuse-ld=lld"], ["-Wl,--gc-sections", "-s"]]),
)


def generate_host_source(program):
    """Return the source of `program`, and its live kernels as pairs of a unit and an index."""
    definitions, main_statements, live_kernels = [PRELUDE], [], set()
    for (unit, index), (template, caller) in program.calls.items():
        suffix, function = f"{unit}_{index}", f"pooled_{unit}_{index}"
        if program.locations[unit] != "plugin":
            definitions.append(f'extern "C" long {function}();')
        elif caller:
            call = f'call_symbol(dlopen("./plugin.so", RTLD_NOW), "pooled_%s", "{suffix}")'
            definitions.append(f"long {function}() {{ return {call}; }}")
        else:
            continue
        if not caller:  # An export or a custom section would be a root.
            template = {"dlsym": "call", "section": "pointer"}.get(template, template)
        definitions.append(
            CALL_TEMPLATES[template].replace("@", suffix).replace("KERNEL", function)
        )
        statement = f'std::printf("{suffix}: %ld\\n", enter_{suffix}());'
        if caller == "constructor":
            definitions.append(f"static int constructed_{suffix} = {statement}")
        elif caller == "main":
            main_statements.append(statement)
        if caller:
            live_kernels.add((unit, index))
    return "\n".join([*definitions, "int main() {", *main_statements, "}"]), live_kernels


def compile_program(project, program, source, live_kernels):
    """Compile `program`. Return the link arguments of its plugin and of its executable."""
    (project / "host.cpp").write_text(source)
    project.run("icpx", "-fPIC", *SECTIONS, *program.host_flags, "-c", "host.cpp")
    objects = {location: [] for location in LOCATIONS}
    for unit, location in program.locations.items():
        flags = [*UNIT_FLAGS[unit], f"-DNUMBER={unit}", *SECTIONS]
        objects[location].append(project.compile_sycl_object("pool", *flags, out=f"pool{unit}.o"))
    if objects["archive"]:
        objects["object"].append(project.create_archive("libpool.a", *objects["archive"]))
    exports = "".join(f"pooled_{unit}_{index};" for unit, index in live_kernels)
    (project / "plugin.map").write_text(f"{{ global: {exports} plugin_entry; local: *; }};")
    (project / "exports").write_text("{ exported_*; };")
    args = ["-flto", *program.link_flags, "-Wl,--undefined-version"]
    args.append(project.compile_sycl_object("queue"))
    args.append(project.compile_host_object("main", "-Dmain=unused_main"))
    plugin_args = [*args, *objects["plugin"], project.compile_caller("plugin_entry")]
    return (
        ["-shared", *plugin_args, "-Wl,--version-script=plugin.map"],
        ["host.o", *args, *objects["object"], "-Wl,--dynamic-list=exports"],
    )


@settings(max_examples=5, phases=[Phase.generate])
@given(PROGRAMS)
def test_generated_programs_keep_exactly_their_reachable_kernels(tmp_path, program):
    project = LeanProject(Path(tempfile.mkdtemp(dir=tmp_path)), CURRENT_ICPX)
    source, live_kernels = generate_host_source(program)
    plugin_args, main_args = compile_program(project, program, source, live_kernels)
    project.link_with_stock(*plugin_args, out="plugin.so")
    project.link_with_stock(*main_args)
    expected_output = project.run_program("stock")
    all_kernels = project.read_kernels("stock") | project.read_kernels("plugin.so")
    project.link_lean(*plugin_args, out="plugin.so")
    project.link_lean(*main_args)
    assert project.run_program("lean") == expected_output
    for unit, index in live_kernels:
        assert f"{unit}_{index}: {100 * unit + index}\n" in expected_output

    # The constructor of each linked unit launches its kernel 0.
    referenced_units = {unit for unit, _ in program.calls}
    for unit, location in program.locations.items():
        if location != "archive" or unit in referenced_units:
            live_kernels.add((unit, 0))
    expected_kernels = {f"PooledILi{unit}ELi{index}EE" for unit, index in live_kernels}
    kept_kernels = project.read_kernels("lean") | project.read_kernels("plugin.so")
    assert kept_kernels == expected_kernels < all_kernels
