"""Parses the driver's options with a table of their traits. Unlisted options are passed through.

A test compares the table with the options of the real drivers. Every compile passes through here,
so this module imports nothing.
"""

TAKES_VALUE = 1
"""The next argument is the option's value, even if it looks like an input."""
NO_LINK = 2
"""The driver stops before it links, or only prints information."""
UNSUPPORTED = 4
"""The option causes work that `-###` does not list, or selects an unsupported pipeline."""

# A name that ends in `*` matches every option with that prefix.
_OPTIONS_BY_TRAITS = {
    TAKES_VALUE: """
        -A -B -D -F -G -I -J -Kj -L -MF -MQ -MT -T -U -b -e -l -o -u -x -z
        -Xanalyzer -Xarch_* -Xassembler -Xclang -Xclangas -Xcuda-fatbinary -Xcuda-ptxas
        -Xdevice-post-link* -Xlinker -Xmicrosoft-* -Xoffload-linker* -Xopenmp-target*
        -Xpreprocessor -Xs -Xspirv-to-ir-wrapper* -Xspirv-translator* -Xsycl-target-*
        -Zlinker-input -arch -arcmt-migrate-report-output -ccc-arcmt-migrate -ccc-gcc-name
        -ccc-install-dir -ccc-objcmt-migrate -cxx-isystem -darwin-target-variant
        -darwin-target-variant-triple -dependency-dot -dependency-file -dsym-dir -dumpdir
        -fdebug-compilation-dir -fexperimental-openacc-macro-override -fmodule-implementation-of
        -fmodules-user-build-path -fnew-alignment -fp-model -framework
        -fsycl-default-sub-group-size -ftrapv-handler -hlsl-entry -iapinotes-modules -idirafter
        -iexternal -iframework -iframeworkwithsysroot -imacros -imultilib -include -include-pch
        -iprefix -iquote -isysroot -isystem -isystem-after -ivfsoverlay -ivfsoverlay-lib
        -iwithprefix -iwithprefixbefore -iwithsysroot -mcmodel -meabi -mllvm -mllvm-lto -mmlir
        -module-dependency-dir -mthread-model -object-file-name -pc -pch-use
        -qopt-streaming-stores -resource-dir -rpath -serialize-diagnostics -specs
        -stdlib++-isystem -target -undefined -validator-version -vfsoverlay
        --analyzer-output --assert --config --define-macro --dyld-prefix --emit-symbol-graph=
        --encoding --for-linker --force-link --imacros --include --include-directory
        --include-directory-after --include-prefix --include-with-prefix
        --include-with-prefix-after --include-with-prefix-before --language --library-directory
        --no-system-header-prefix --output --param --prefix --rtlib --serialize-diagnostics
        --specs --std --stdlib --sysroot --system-header-prefix --undefine-macro --vfsoverlay
    """,
    NO_LINK: """
        -E -EP -M -MM -S -### -dryrun -fdriver-only -fsycl-device-only -fsycl-help* -fsyntax-only
        -ccc-print-* -dumpmachine -dumpspecs -dumpversion -help* -print-*
        --analyze --assemble --autocomplete=* --dependencies --help* --precompile --preprocess
        --print-* --user-dependencies --version
    """,
    UNSUPPORTED: """
        -- -MJ* -r -fproc-stat-report* -fsycl-dump-device-code* -gen-reproducer*
        -save-offload-code* -save-temps* --save-offload-code* --save-temps* --driver-mode=cl
        --rsp-quoting=windows -working-directory=* -fintelfpga -foffload-static-lib*
        -foffload-whole-static-lib* -fopenmp-targets* -fsycl-add-targets* -fsycl-link=*
        -fsycl-link-targets* -fsyclbin*
    """,
    UNSUPPORTED | TAKES_VALUE: "-MJ -V -filelist -gen-cdb-fragment-path -working-directory",
}
_FLANG_VALUE_OPTIONS = ("-Xflang", "-fintrinsic-modules-path", "-module-dir")
_ALIASES = {
    "--compile": "-c",
    "--for-linker": "-Xlinker",
    "--language": "-x",
    "--library-directory": "-L",
    "--output": "-o",
    "--prefix": "-B",
    "--verbose": "-v",
}
_JOINED_OPTIONS = ("-B", "-L", "-l", "-x", "-Wl,")

TRAITS = {name: traits for traits, names in _OPTIONS_BY_TRAITS.items() for name in names.split()}
_PREFIXES = tuple(name[:-1] for name in TRAITS if name[-1] == "*")


class Option:
    """One option, or one input."""

    __slots__ = ("args", "name", "traits", "value")

    def __init__(self, name: str, value: str | None, args: list[str], traits: int = 0) -> None:
        self.name = name
        """The canonical spelling of the option, without its value. Empty for an input."""
        self.value = value
        """The value, or None if the command ends before it."""
        self.args = args
        """The arguments as the user wrote them."""
        self.traits = traits


def get_traits(arg: str) -> int:
    """Return the bit set of TAKES_VALUE, NO_LINK and UNSUPPORTED for the option `arg`."""
    traits = TAKES_VALUE if arg in _FLANG_VALUE_OPTIONS else TRAITS.get(arg, 0)
    if not traits and arg.startswith(_PREFIXES):
        traits = TRAITS[next(prefix for prefix in _PREFIXES if arg.startswith(prefix)) + "*"]
    return UNSUPPORTED if arg.startswith("-fsycl-t") and "native_cpu" in arg else traits


def parse_options(args: list[str]) -> list[Option]:
    """Group `args` into options and inputs, in order."""
    parsed = []
    remaining = iter(args)
    for arg in remaining:
        if arg[:1] != "-" or arg == "-":
            parsed.append(Option("", arg, [arg]))
            continue
        traits = get_traits(arg)
        name, equals, joined_value = arg.partition("=")
        if traits & TAKES_VALUE:
            value = next(remaining, None)
            option_args = [arg] if value is None else [arg, value]
            parsed.append(Option(_ALIASES.get(arg, arg), value, option_args, traits))
        elif arg.startswith(_JOINED_OPTIONS):
            name = "-Wl," if arg[1] == "W" else arg[:2]
            parsed.append(Option(name, arg[len(name) :], [arg], traits))
        else:
            parsed.append(
                Option(_ALIASES.get(name, name), joined_value if equals else "", [arg], traits)
            )
    return parsed
