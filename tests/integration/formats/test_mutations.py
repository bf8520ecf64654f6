"""Tests that every parser returns a result or raises FormatError for a mutated real file."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pruner.formats.containers import file_table
from pruner.formats.device import llvm_text, spirv_bodies, spirv_layout
from pruner.formats.host import archive
from pruner.formats.isolation import map_in_subprocess
from pruner.formats.packages import detection, extraction
from pruner.formats.region import Region
from pruner.payloads import units
from pruner.payloads.classifier import read_module
from tests.support import kernels, packages, samples
from tests.support.build_directory import CPU_AOT, NO_RDC
from tests.support.fuzzing import fuzz_parser, inspect_codes, mutate_content

SAMPLE_FILES = {
    "fat object": lambda: samples.compile_sycl("basic"),
    "bundle": lambda: samples.compile_sycl("basic", "-flto"),
    "compressed bundle": lambda: samples.compile_sycl("basic", "-flto", "--offload-compress"),
    "offload binary": lambda: samples.compile_openmp_for_nvidia("-DKERNEL"),
    "fatbin": lambda: samples.compile_with_nvcc("-DKERNEL", "-rdc=true"),
    "hip fatbin": lambda: samples.compile_hip("-DKERNEL"),
    "ptx": lambda: samples.compile_with_nvcc("-DKERNEL", "-ptx"),
    "cubin": lambda: samples.compile_with_nvcc("-DKERNEL", "-cubin"),
}


@pytest.mark.parametrize("name", SAMPLE_FILES)
def test_mutated_containers_do_not_crash(name, monkeypatch):
    # LLVM may abort, so the bitcode test below covers it in a subprocess.
    monkeypatch.setattr(llvm_text, "disassemble_bitcode", lambda _: "")
    fuzz_parser(inspect_codes, SAMPLE_FILES[name]().read_bytes())


def test_mutated_wrapper_objects_and_merged_payloads_do_not_crash(build_directory):
    (aot_payload,) = units.read_bundled_payloads(
        Region(samples.compile_sycl("basic", CPU_AOT, NO_RDC).read_bytes())
    )
    fuzz_parser(inspect_codes, bytes(aot_payload.data))
    build_directory.run(
        "ld",
        "-r",
        build_directory.compile_sycl_object("basic"),
        build_directory.compile_sycl_object("queue"),
        "-o",
        "joined.o",
    )
    fuzz_parser(units.read_bundled_payloads, (build_directory / "joined.o").read_bytes())


def test_mutated_linked_files_and_spirv_do_not_crash(build_directory):
    build_directory.link_with_pruner(
        "-shared",
        "-fuse-ld=lld",
        "-s",
        "--offload-compress",
        build_directory.compile_sycl_object("groups"),
    )
    fuzz_parser(inspect_codes, (build_directory / "pruned").read_bytes())
    build_directory.run(
        build_directory.compiler.get_tool_path("llvm-spirv"),
        samples.compile_barriers("CALLED", 6),
        "-o",
        "k.spv",
    )
    fuzz_parser(inspect_codes, (build_directory / "k.spv").read_bytes())


def test_mutated_archives_and_file_tables_do_not_crash(build_directory):
    (build_directory / "a long member name.o").write_text("abc")
    build_directory.create_archive("lib.a", "a long member name.o")
    fuzz_parser(
        lambda data: list(archive.read_members(data)), (build_directory / "lib.a").read_bytes()
    )
    fuzz_parser(
        lambda data: file_table.parse_file_table(bytes(data)),
        file_table.serialize_file_table([["a", "b", "c"]]),
    )


def extract_members(data):
    contents = []
    for member in extraction.read_members(
        data, detection.detect_package_format(data) or "zip", extraction.ExtractionBudget()
    ):
        with extraction.extract_member(member, lambda _: True) as (content, _):
            contents.append(bytes(content))
    return contents


@pytest.mark.parametrize("suffix", packages.SUFFIXES)
def test_mutated_packages_do_not_crash(tmp_path, suffix):
    package = packages.write_package(tmp_path / f"x{suffix}", {"a.so": b"abc" * 50})
    fuzz_parser(extract_members, package.read_bytes())


def test_mutated_intel_gpu_binaries_and_syclbin_do_not_crash(
    build_directory, old_ocloc_build_directory
):
    for directory, device in (
        (build_directory, "pvc,bmg-g21"),
        (build_directory, "bmg-g21"),
        (old_ocloc_build_directory, "tgllp"),
    ):
        fuzz_parser(inspect_codes, kernels.compile_with_ocloc(directory, device).read_bytes())
    fuzz_parser(inspect_codes, kernels.compile_syclbin(build_directory).read_bytes())


def test_mutated_windows_files_do_not_crash(build_directory):
    fuzz_parser(inspect_codes, kernels.link_dll(build_directory).read_bytes())
    fuzz_parser(lambda data: [inspect_codes(data)], (build_directory / "host.obj").read_bytes())


def test_mutated_spirv_does_not_crash_fingerprinting(build_directory):
    module = kernels.compile_spirv_module(build_directory).read_bytes()
    fuzz_parser(lambda data: spirv_bodies.compute_fingerprints(data, ["_ZTS6Shared"]), module)
    fuzz_parser(spirv_layout.measure_shareable_definitions, module)


def test_mutated_bitcode_does_not_affect_other_files():
    (payload,) = units.read_bundled_payloads(Region(samples.compile_sycl("groups").read_bytes()))

    @settings(max_examples=4)
    @given(st.lists(mutate_content(bytes(payload.data)), min_size=10, max_size=10))
    def parse_mutants(mutants):
        *results, valid_codes = map_in_subprocess(inspect_codes, [*mutants, payload.data])
        assert len(results) == 10 and len(valid_codes[0].kernels) == 1

    parse_mutants()


def test_mutated_bitcode_does_not_crash_symbol_reader():
    """A link reads the symbols without a subprocess."""
    for path in (samples.compile_sycl("groups"), samples.compile_sycl("queue")):
        (payload,) = units.read_bundled_payloads(Region(path.read_bytes()))
        fuzz_parser(read_module, bytes(payload.data))
