"""No name that a generated C program prints may be classified as dead, under any linker.

For a longer run: `python -m tests.integration.kernel_gc.test_differential SECONDS`.
"""

import contextlib
import itertools
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from functools import cache
from pathlib import Path

from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from fixtures.toolchains import CURRENT_ICPX, get_install_prefix
from pruner.cache.storage import Cache
from pruner.config import Settings
from pruner.engine.context import Reporter, open_context
from pruner.sycl.kernel_gc.analysis import LinkAnalyzer
from pruner.sycl.kernel_gc.errors import LivenessUnknownError
from pruner.sycl.kernel_gc.gc_link import detect_linker

FUNCTIONS = [f"f{index}" for index in range(9)]
NAMES = [
    *("_ZTS1A", "_ZTS2Bc", "_ZTS3Def", "_ZTS5Scale", "_ZTS6Gather", "_ZTS11Integration"),
    *(f"_ZTS6KernelILi{index}EE" for index in range(4)),
    *(f"_ZTSZN6solver7advanceILi{index}EEEvRN4sycl3_V15queueEEUlvE_" for index in range(4)),
]
UNREACHABLE_NAME = "_ZTS11Unreachable"
PRELUDE = """int puts(const char *); void *dlsym(void *, const char *);
typedef void (*function)(void);
struct entry { long magic; function call; };
#define MAGIC 0x1234567812345678
#define IN(name) __attribute__((used, aligned(8), section(name)))
"""
# In these templates, `@` is a kernel name or a function.
NAME_STORAGE = [
    *['puts("@");'] * 5,
    'puts("launch @" + 7);',
    'static char name[] = "@"; puts(name);',
    'static const char *volatile name = "@"; puts(name);',
    'static const char names[2][64] = {"none", "@"}; volatile int row = 1; puts(names[row]);',
    'static __thread char name[] = "@"; puts(name);',
    'IN("names") static char name[] = "@"; puts(name);',
    'char name[] = "@"; puts(name);',
    'char name[64]; __builtin_memcpy(name, "@", sizeof "@" - 1); name[sizeof "@" - 1] = 0;'
    " puts(name);",
]
CALLS = [
    *["@();"] * 4,
    "{ static function volatile pointer = @; pointer(); }",
    '{ function pointer = dlsym(0, "@"); if (pointer) pointer(); }',
]
TABLE_SECTIONS = [".tests", ".data.tests", "registry"]
ROOTS = [
    "__attribute__((constructor)) static void root(void) { @(); }",
    "__attribute__((destructor(200))) static void root(void) { @(); }",
    *(f'IN("{name}") static struct entry root = {{MAGIC, @}};' for name in TABLE_SECTIONS),
]
MAIN = f"""extern long begin0[], end0[], begin1[], end1[];
extern long __start_registry[] __attribute__((weak)), __stop_registry[] __attribute__((weak));
static void walk(long *volatile cursor, long *end) {{
  for (; cursor < end; cursor++) if (*cursor == MAGIC) ((function)cursor[1])();
}}
__attribute__((visibility("hidden"))) void unreachable(void) {{ puts("{UNREACHABLE_NAME}"); }}
int main(void) {{
  walk(begin0, end0); walk(begin1, end1); walk(__start_registry, __stop_registry);
  %s
  return 0;
}}"""
PLUGIN_HOST = """#include <dlfcn.h>
int main(int count, char **args) {
  return ((int (*)(void))dlsym(dlopen(args[1], RTLD_LAZY | RTLD_GLOBAL), "main"))();
}"""
RUNTIME_IMPORT = """__attribute__((weak)) void _ZN4sycl3_V17handler8finalizeEv(void);
__attribute__((used)) static function finalize = _ZN4sycl3_V17handler8finalizeEv;"""
LOCATIONS = ["object", "object", "lib1.a", "lib1.a", "lib2.a", "libouter.so", "libinner.so"]


def list_linkers():
    return {
        "GNU ld": str(CURRENT_ICPX.prefix / "bin/x86_64-conda-linux-gnu-ld"),
        "gold": "ld.gold",
        "lld": CURRENT_ICPX.get_tool_path("ld.lld"),
        "mold": str(get_install_prefix("mold") / "bin/mold"),
    }


def run_command(*argv):
    subprocess.run(argv, check=True)


def compile_source(stem, source, *flags, compiler="gcc"):
    Path(f"{stem}.c").write_text(PRELUDE + source)
    run_command(compiler, "-fPIC", "-w", *flags, "-c", f"{stem}.c")
    return f"{stem}.o"


@cache
def find_runtime_file(name):
    return subprocess.check_output(["gcc", f"-print-file-name={name}"], text=True).strip()


def generate_calls(rng, min_count, max_count):
    callees = rng.sample(FUNCTIONS, rng.randint(min_count, max_count))
    return " ".join(rng.choice(CALLS).replace("@", callee) for callee in callees)


def generate_unit(rng, undefined_functions, wrapped_function):
    """Return a source. Remove the functions that it defines strongly from `undefined_functions`."""
    lines = [f"void {function}(void);" for function in FUNCTIONS]
    for function in rng.sample([*FUNCTIONS, f"__wrap_{wrapped_function}"], rng.randint(2, 5)):
        attributes = ["noinline", *rng.choice([[], [], [], ['visibility("protected")']])]
        if function in undefined_functions and rng.random() < 0.5:
            undefined_functions.remove(function)
        else:
            attributes.append("weak")
        body = rng.choice(NAME_STORAGE).replace("@", rng.choice(NAMES)) + generate_calls(rng, 0, 2)
        lines.append(
            f"__attribute__(({', '.join(attributes)})) void {function}(void)"
            f" {{ static int has_run; if (has_run++) return; {body} }}"
        )
    if rng.random() < 0.3:
        lines.append(rng.choice(ROOTS).replace("@", rng.choice(FUNCTIONS)))
    return "\n".join(lines)


def generate_link(rng):
    """Build the inputs in the working directory. Return the linker's arguments, less `-o`."""
    wrapped_function, undefined_functions = rng.choice(FUNCTIONS), set(FUNCTIONS)
    objects = {location: [] for location in LOCATIONS}
    for index in range(rng.randint(3, 6)):
        flags = [rng.choice(["-O0", "-O2", "-O2", "-Os"])]
        flags += [
            flag for flag in ("-ffunction-sections", "-fdata-sections") if rng.random() < 0.85
        ]
        compiler = rng.choice(["gcc", CURRENT_ICPX.get_tool_path("clang")])
        source = generate_unit(rng, undefined_functions, wrapped_function)
        unit = compile_source(f"unit{index}", source, *flags, compiler=compiler)
        objects[rng.choice(LOCATIONS)].append(unit)
    inputs = objects["object"]
    for archive in ("lib1.a", "lib2.a"):
        run_command("ar", rng.choice(["rcs", "rcsT"]), archive, *objects[archive])
        inputs += [archive] * rng.randint(1, 2)
    defaults = [*FUNCTIONS, f"__wrap_{wrapped_function}"]
    source = "".join(f"__attribute__((weak)) void {name}(void) {{}}" for name in defaults)
    run_command("ar", "rcs", "libdefault.a", compile_source("default", source))
    link_library = ["ld", "-shared", "-rpath", "$ORIGIN", find_runtime_file("crtn.o")]
    # Only a library that calls the SYCL runtime can launch a kernel.
    link_library.append(compile_source("runtime", RUNTIME_IMPORT))
    run_command(*link_library, *objects["libinner.so"], "default.o", "-o", "libinner.so")
    run_command(*link_library, *objects["libouter.so"], "-L.", "-linner", "-o", "libouter.so")
    inputs.append("-louter")
    rng.shuffle(inputs)

    declarations = "".join(f"void {function}(void);" for function in FUNCTIONS)
    source = declarations + MAIN % generate_calls(rng, 3, 5)
    main = compile_source("main", source, "-O2", "-ffunction-sections")
    begin, end = (
        compile_source(edge, f'IN(".tests") long {edge}0 = 0; IN(".data.tests") long {edge}1 = 0;')
        for edge in ("begin", "end")
    )
    exported = ";".join(["main", *rng.sample(FUNCTIONS, 3)])
    Path("versions").write_text(f"{rng.choice(['', 'V1'])} {{ global: {exported}; local: *; }};")
    Path("exports").write_text(f"{{ {exported}; }};")
    alias, target = rng.sample(FUNCTIONS, 2)
    optional_args = [
        *(f"--wrap={wrapped_function}", "--version-script=versions", "--dynamic-list=exports"),
        *("--as-needed", "--export-dynamic", "-Bsymbolic", "--exclude-libs=ALL", "--gc-sections"),
        *(f"--undefined={rng.choice(FUNCTIONS)}", f"--export-dynamic-symbol={alias}", "-s", "-O2"),
        *(f"--defsym={alias}={target}", "--whole-archive"),
    ]
    args = [arg for arg in optional_args if rng.random() < 0.25]
    mode = rng.choice(["-pie", "-no-pie", "-shared"])
    start_files = ["Scrt1.o"] * (mode != "-shared") + ["crti.o", "crtbeginS.o"]
    return [
        *(mode, "-dynamic-linker", "/lib64/ld-linux-x86-64.so.2", "-L.", "-rpath", str(Path.cwd())),
        *("--eh-frame-hdr", "--allow-shlib-undefined", "--undefined-version", "-z", "muldefs"),
        *args,
        *map(find_runtime_file, start_files),
        *(main, begin, *inputs, end, "--no-whole-archive", "libdefault.a"),
        *map(find_runtime_file, ["libc.so", "crtendS.o", "crtn.o"]),
    ]


def analyze_link(program, args):
    async def analyze():
        linker = await detect_linker(program, context)
        return await LinkAnalyzer(args, context).analyze_link(linker, context.reporter)

    configuration = Settings(cache=False)
    with open_context(configuration, Cache(configuration), Reporter()) as context:
        return context.loop.run_until_complete(context.loop.create_task(analyze()))


def check_program(seed):
    """Link and run the program of `seed` in the working directory. Return counts by outcome."""
    args, counts = [*generate_link(random.Random(seed)), "-o", "output"], Counter(programs=1)
    run_argv = ["stdbuf", "-o0", "./output"]
    if "-shared" in args:
        Path("host.c").write_text(PLUGIN_HOST)
        run_command("gcc", "host.c", "-o", "host")
        run_argv.insert(2, "./host")
    for linker_name, program in list_linkers().items():
        if subprocess.run([program, *args], capture_output=True).returncode:
            counts[f"{linker_name}: rejected"] += 1
            continue
        printed_names = subprocess.run(run_argv, capture_output=True, text=True).stdout.split()
        try:
            liveness = analyze_link(program, args).liveness
        except LivenessUnknownError as error:
            assert linker_name in ("gold", "mold") and linker_name in str(error), (seed, program)
            counts[f"{linker_name}: all kept"] += 1
            continue
        assert not list(filter(liveness.is_dead, printed_names)), (seed, program)
        assert liveness.is_dead(UNREACHABLE_NAME), (seed, program)
        counts[f"{linker_name}: analyzed"] += 1
        counts["names reached"] += len(set(printed_names))
    return counts


def check_program_in_new_directory(seed):
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        return check_program(seed)


def test_no_reached_name_is_dead():
    counts = Counter()

    @settings(max_examples=12, phases=[Phase.generate])
    @given(st.integers(0, 2**32))
    def check_seed(seed):
        counts.update(check_program_in_new_directory(seed))

    check_seed()
    assert all(counts[f"{linker}: analyzed"] >= 5 for linker in ("GNU ld", "lld", "mold")), counts
    assert counts["gold: all kept"] >= 5 and counts["names reached"] >= 50, counts


if __name__ == "__main__":
    deadline, total_counts = time.monotonic() + float(sys.argv[1]), Counter()
    for next_seed in itertools.takewhile(lambda _: time.monotonic() < deadline, itertools.count()):
        total_counts += check_program_in_new_directory(next_seed)
        print(dict(sorted(total_counts.items())), flush=True)
