"""The GC link: the user's host link without images, by the same linker, with `--gc-sections`.

Symbol resolution is the same by construction, so the output has all the host code that can run.
"""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from pruner.engine.context import Context
from pruner.formats.host import archive, dynamic, elf
from pruner.formats.region import map_file
from pruner.sycl.kernel_gc import allowlist, root_sections
from pruner.sycl.kernel_gc.errors import LivenessUnknownError
from pruner.toolchain import linker_arguments, linker_trace
from pruner.util.event_loop import Future
from pruner.util.processes import ProcessResult

STRING_SECTION = ".pruner.strings"
"""The output section that separates string literals from all other constants."""

_COMMON_ARGS = (
    *("--gc-sections", "--print-gc-sections", "--trace", "--strip-debug", "--build-id=none"),
    # The offload wrapper uses these two symbols, and may define `__sycl_registerlib_*`.
    *("-u", "__sycl_register_lib", "-u", "__sycl_unregister_lib", "--warn-unresolved-symbols"),
)
# GNU ld keeps or removes the string literals of an object together, so its relocations must show
# which are live. lld lists the linker scripts among its inputs only with `--verbose`.
_ARGS_BY_LINKER = {
    "GNU ld": ("--emit-relocs",),
    "LLD": ("--verbose", "-z", "nostart-stop-gc"),
    "mold": (),
}
# Huge pages for the heap save GNU ld a fifth of its time.
_ENVIRONMENT = {"LC_ALL": "C", "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
# `.tgtsym` is kept so that the output can replace that of the driver's trial link.
_SCRIPT = f"""SECTIONS {{
  {STRING_SECTION} : {{ INPUT_SECTION_FLAGS(SHF_MERGE & SHF_STRINGS) *(.rodata* .lrodata*) }}
  %s
}} INSERT AFTER .text
SECTIONS {{ .tgtsym 0 : {{ KEEP(*(.tgtsym)) }} }} INSERT AFTER .comment
"""


class Linker(NamedTuple):
    program: str
    name: str
    """A key of `_ARGS_BY_LINKER`."""


class GcLink(NamedTuple):
    args: list[str]
    output_path: str
    output: elf.ElfFile
    exports: set[str]
    shared_libraries: list[str]
    """All that the linker opened. With `--as-needed`, the host link may need more of them than
    `output` does."""
    root_sections: list[str]
    """The sections that were kept only because the program may iterate over them."""


async def run_gc_link(
    linker: Linker, host_args: Sequence[str], context: Context, while_waiting: Callable[[], None]
) -> GcLink:
    """Run `linker` on `host_args` in the workspace, or raise LivenessUnknownError.

    Call `while_waiting` once, while the linker runs.
    """
    args = list(allowlist.select_linker_args(host_args))
    output_path = f"{context.workspace.root}/gc-link-{linker.name.split()[-1]}"
    args += (*_COMMON_ARGS, *_ARGS_BY_LINKER[linker.name], "-o", output_path)
    supports_scripts = linker.name != "mold"
    if supports_scripts:
        args += ("-T", f"{output_path}.ld")

    def start_linker(section_names: Sequence[str]) -> Future[ProcessResult]:
        rules = "".join(f'"{name}" : {{ KEEP(*("{name}")) }} ' for name in section_names)
        context.workspace.write_file(f"{output_path}.ld", os.fsencode(_SCRIPT % rules))
        return context.start_process([linker.program, *args], _ENVIRONMENT).result_future

    first_pass = start_linker(())
    pattern = root_sections.compile_message_pattern(linker.name)
    while_waiting()
    messages = _get_messages(await first_pass)
    shared_libraries = list(_validate_inputs(messages, args))
    roots = missing_roots = root_sections.find_root_sections(messages, pattern)
    if roots and supports_scripts:
        messages = _get_messages(await start_linker(roots))
        missing_roots = root_sections.find_root_sections(messages, pattern)
    if missing_roots:
        raise LivenessUnknownError(
            f"{linker.name} cannot retain the section {missing_roots[0]},"
            " which the program may iterate over"
        )
    output = elf.ElfFile(map_file(output_path))
    exports = dynamic.find_exports(output)
    _validate_output(output, exports, args)
    return GcLink(args, output_path, output, exports, shared_libraries, roots)


async def detect_linker(program: str, context: Context) -> Linker:
    """Identify the linker `program`. Raise LivenessUnknownError if it is not supported."""
    result = await context.start_process([program, "--version"], {"LC_ALL": "C"}).result_future
    match = re.search(r"\b(GNU ld|GNU gold|LLD|mold) ", result.output.stdout)
    if not match:
        raise LivenessUnknownError(f"the linker {program} is not GNU ld, lld or mold")
    if match[1] == "GNU gold":
        raise LivenessUnknownError("gold cannot combine --gc-sections with --emit-relocs")
    return Linker(program, match[1])


def _get_messages(result: ProcessResult) -> str:
    """Return all the output in the linker's `result`. Raise LivenessUnknownError if it failed."""
    if result.exit_status:
        lines = [line for line in result.output.stderr.splitlines() if "removing" not in line]
        cause = next((line for line in lines if "error" in line), "".join(lines[-1:]))
        raise LivenessUnknownError(f"the GC link exits with status {result.exit_status}: {cause}")
    return "\n".join(result.output)


def _validate_inputs(messages: str, args: Sequence[str]) -> Iterator[str]:
    """Validate each linker script that `messages` lists, and yield the shared libraries."""
    # The values of options include version scripts, and pruner's own script.
    option_values = {value for name, value in linker_arguments.parse_options(args) if name}
    # Archive members are skipped early, because mold lists even those that it does not extract.
    lines = re.findall(r"(?m)^(?!.*removing unused |.*\.o\)$)(?:[\w.-]*lld: )?(.+)", messages)
    for path, member in filter(None, map(linker_trace.parse_input_name, dict.fromkeys(lines))):
        if member or path in option_values:
            continue
        data = map_file(path)
        if data.startswith(elf.MAGIC):
            if elf.ElfFile(data).e_type == elf.ET_DYN:
                yield path
        elif not archive.is_archive(data) and data.find(b"\0") < 0:
            allowlist.validate_linker_script(path, bytes(data))


def _validate_output(output: elf.ElfFile, exports: set[str], args: Sequence[str]) -> None:
    """Raise LivenessUnknownError unless `output` has the roots of the link with `args`."""
    if output.e_machine != elf.EM_X86_64:
        raise LivenessUnknownError("the host is not x86-64")
    for section in output.get_sections():
        has_strings = section.sh_flags & elf.SHF_ALLOC and section.sh_flags & elf.SHF_STRINGS
        if has_strings and not section.name.startswith((".rodata", ".lrodata", STRING_SECTION)):
            # lld and mold remove single strings even from a section that they retain.
            raise LivenessUnknownError(f"the program may iterate over strings in {section.name}")
    entry = ["_start", *linker_arguments.get_option_values(args, "e", "entry")][-1]
    if linker_arguments.get_option_values(args, "shared", "Bshareable"):
        if not exports:
            raise LivenessUnknownError("the GC link finds no exported symbol")
    elif not dynamic.find_definitions(output, {entry}):
        raise LivenessUnknownError(f"the GC link does not find the entry point {entry}")
