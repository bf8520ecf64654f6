"""ROCm libraries whose code was moved to `.kpack` files."""

import struct
from compression import zstd

import msgpack
import pytest

from pruner import api
from pruner.formats.containers import kpack
from pruner.formats.host import elf
from pruner.formats.region import map_file
from pruner.payloads import containers
from tests.support import packages, samples
from tests.support.fuzzing import fuzz_parser, inspect_codes

LIBRARY_PATH, KPACK_PATH = "lib/libk.so", ".kpack/k_gfx90a.kpack"


def serialize_kpack(*libraries, is_compressed=True):
    (section,) = elf.ElfFile(map_file(str(samples.compile_hip("-DKERNEL")))).get_sections(
        ".hip_fatbin"
    )
    (entry,) = containers.read_offload_entries(section.data)
    code, count = bytes(entry.data), len(libraries)
    if is_compressed:
        frame = zstd.compress(code)
        body = struct.pack("<I", count) + (struct.pack("<I", len(frame)) + frame) * count
        table = {"compression_scheme": "zstd-per-kernel", "zstd_offset": 16, "zstd_size": len(body)}
    else:
        body = code * count
        blobs = [{"offset": 16 + n * len(code), "size": len(code)} for n in range(count)]
        table = {"compression_scheme": "none", "blobs": blobs}
    table["toc"] = {f"{name}#0": {"gfx90a": {"ordinal": n}} for n, name in enumerate(libraries)}
    return kpack.MAGIC + struct.pack("<IQ", 1, 16 + len(body)) + body + msgpack.packb(table)


@pytest.fixture
def sdk(build_directory):
    reference = {"kernel_name": LIBRARY_PATH, "kpack_search_paths": ["../.kpack/k_@GFXARCH@.kpack"]}
    (build_directory / "reference").write_bytes(msgpack.packb(reference))
    (build_directory / "k.s").write_text(
        '.section .hip_fatbin,"a",@nobits\n.zero 8192\n'
        '.section .rocm_kpack_ref,"a"\n.incbin "reference"\n.zero 7\n'
        ".text\njmp __hipRegisterFatBinary@PLT\n"
    )
    for directory in ("lib", ".kpack"):
        (build_directory / "sdk" / directory).mkdir(parents=True)
    build_directory.run("as", "k.s", "-o", "k.o")
    build_directory.run("ld", "-shared", "k.o", "-o", f"sdk/{LIBRARY_PATH}")
    return build_directory / "sdk"


def list_kernels_by_unit(*paths):
    inventory = api.scan(paths)
    assert not inventory.problems
    return {
        unit.location.rpartition("/")[2]: [
            (code.target, code.kernels[0].symbol) for code in unit.codes
        ]
        for unit in inventory.units
    }


FILL = [("amdgcn-gfx90a", "_Z4fillPi")]


@pytest.mark.parametrize("is_compressed", [True, False])
def test_kpack_code_is_attributed_to_library(sdk, is_compressed):
    (sdk / KPACK_PATH).write_bytes(serialize_kpack(LIBRARY_PATH, is_compressed=is_compressed))
    assert list_kernels_by_unit(sdk) == {"libk.so": FILL}
    assert api.check([sdk], api.Policy(required_targets=("gfx90a",))).status == 0
    assert api.check([sdk], api.Policy(no_device_code=True)).status == 1


def test_code_of_other_libraries_is_attributed_to_kpack(sdk):
    (sdk / KPACK_PATH).write_bytes(serialize_kpack("lib/other.so", LIBRARY_PATH))
    assert list_kernels_by_unit(sdk) == {"libk.so": FILL, "k_gfx90a.kpack": FILL}


def test_library_and_kpack_are_matched_across_wheels(build_directory, sdk):
    host = packages.write_package(
        build_directory / "a.whl", {f"rocm/{LIBRARY_PATH}": (sdk / LIBRARY_PATH).read_bytes()}
    )
    device = packages.write_package(
        build_directory / "b.whl", {f"rocm/{KPACK_PATH}": serialize_kpack(LIBRARY_PATH)}
    )
    assert list_kernels_by_unit(host, device) == {"libk.so": FILL}


@pytest.mark.parametrize(
    ("name", "owner"), [(None, ""), (KPACK_PATH, "lib/other.so"), ("k_gfx90a.kpack", LIBRARY_PATH)]
)
def test_library_without_kpack_code_is_not_clean(sdk, name, owner):
    if name:
        (sdk / name).write_bytes(serialize_kpack(owner))
    report = api.check([sdk])
    (problem,) = report.problems
    assert report.status == 2 and problem.file == str(sdk / LIBRARY_PATH)
    assert "moved to ../.kpack/k_@GFXARCH@.kpack" in problem.cause
    assert all(unit.holding != "host only" for unit in api.scan([sdk]).units)


def test_corrupt_kpack_does_not_crash():
    fuzz_parser(inspect_codes, serialize_kpack(LIBRARY_PATH))
