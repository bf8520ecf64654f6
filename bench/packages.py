"""Benchmark the groupings, rules and formats of the inspection commands, at two input sizes."""

import shutil
import subprocess
import tarfile
import zipfile
from compression import zstd
from pathlib import Path

from bench.timing import PRUNER, Command, Measurements, measure_interleaved
from fixtures.objects import compile_sample
from fixtures.toolchains import CURRENT_ICPX
from pruner.formats.host import descriptor, elf
from pruner.formats.region import map_file

_WINDOWS_TRIPLE = "x86_64-pc-windows-msvc"


def measure_packages() -> Measurements:
    """Groupings, rules and formats, on libraries of 1,000 and 10,000 kernels with an image each"""
    results: Measurements = {}
    for thousands in (1, 10):
        wrappers = [_build_wrapper_object(number, edit=0) for number in range(thousands)]
        library = _link_library(f"k{thousands}.so", wrappers)
        edited = [_build_wrapper_object(number, edit=1) for number in range(thousands)]
        args_by_label = {
            "audit": ["audit", library],
            "audit --by file,template": ["audit", "--by", "file,template", library],
            "audit --by target,kernel": ["audit", "--by", "target,kernel", library],
            "diff --by template": ["diff", "--by", "template", library, library],
            "extract": ["extract", "-o", "images", library],
            "check": ["check", "--require-target", "spir64", library],
            "check, every name clashing": ["check", _link_library("clashes.so", wrappers + edited)],
            **{
                f"check, {kind}": ["check", path]
                for kind, path in _create_packages(library).items()
            },
        }
        commands = {
            f"{name}, {thousands},000": Command(
                [PRUNER, *args], prepare=lambda: shutil.rmtree("images", ignore_errors=True)
            )
            for name, args in args_by_label.items()
        }
        results |= measure_interleaved(commands, rounds=3)
    return results


def _run_tool(*argv: str | Path) -> None:
    subprocess.run(argv, env=CURRENT_ICPX.env | {"PRUNER_CACHE": "0"}, check=True)


def _build_wrapper_object(number: int, edit: int) -> str:
    wrapper = f"wrapper{number}-{edit}.o"
    if not Path(wrapper).exists():
        unit = compile_sample(
            CURRENT_ICPX, "many", "-fsycl", f"-DNUMBER={number}", f"-DEDIT={edit}"
        )
        link = ["icpx", "-fsycl", "-fsycl-link", "-fPIC", "-fsycl-device-code-split=per_kernel"]
        _run_tool(PRUNER, *link, unit, "-o", wrapper)
    return wrapper


def _link_library(name: str, wrappers: list[str]) -> str:
    _run_tool(CURRENT_ICPX.get_tool_path("ld.lld"), "-shared", "-s", *wrappers, "-o", name)
    return name


def _create_packages(library: str) -> dict[str, str]:
    with zipfile.ZipFile("k.whl", "w", zipfile.ZIP_DEFLATED) as wheel:
        wheel.write(library)
    with tarfile.open("k.tar.gz", "w:gz") as tar:
        tar.add(library)
    with zstd.open("pkg-k.tar.zst", "wb") as stream, tarfile.open(None, "w", stream) as tar:
        tar.add(library)
    with zipfile.ZipFile("k.conda", "w") as conda:
        conda.write("pkg-k.tar.zst")
    return {"wheel": "k.whl", "tar.gz": "k.tar.gz", "conda": "k.conda", "DLL": _link_dll(library)}


def _link_dll(library: str) -> str:
    """Wrap the images of `library` in a Windows DLL, and return its path."""
    rows = ["[Code|Symbols]"]
    for number, image in enumerate(descriptor.read_images(elf.ElfFile(map_file(library)))):
        Path(f"{number}.spv").write_bytes(bytes(image.code))
        Path(f"{number}.sym").write_text("\n".join(image.entry_names))
        rows.append(f"{number}.spv|{number}.sym")
    Path("table").write_text("\n".join(rows))
    wrapper_args = [f"-host={_WINDOWS_TRIPLE}", "-kind=sycl", "-target=spir64", "-emit-reg-funcs=0"]
    _run_tool(
        CURRENT_ICPX.get_tool_path("clang-offload-wrapper"),
        *wrapper_args,
        "-batch",
        "table",
        "-o=k.bc",
    )
    _run_tool(CURRENT_ICPX.get_tool_path("llc"), "-filetype=obj", "k.bc", "-o", "k.obj")
    _run_tool(
        CURRENT_ICPX.get_tool_path("lld-link"),
        "/dll",
        "/noentry",
        "/nodefaultlib",
        "/opt:noref",
        "k.obj",
    )
    return "k.dll"
