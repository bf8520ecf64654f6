"""Reads and replaces the payload of a SYCL object."""

from fixtures.toolchains import get_oneapi_2026_tool_path
from pruner.formats.region import Region
from pruner.payloads.units import read_bundled_payloads

SPIR_BUNDLE_ID = "sycl-spir64-unknown-unknown"


def read_payload(path):
    (payload,) = read_bundled_payloads(Region(path.read_bytes()))
    return bytes(payload.data)


def upgrade_payload(build_directory, name, transform=bytes):
    """Rewrite the payload of the object `name` as oneAPI 2026.2 bitcode, and apply `transform`.

    The C++ compiler of that release is not available.
    """
    (build_directory / "old.bc").write_bytes(read_payload(build_directory / name))
    build_directory.run(get_oneapi_2026_tool_path("llvm-link"), "old.bc", "-o", "new.bc")
    (build_directory / "new.bc").write_bytes(transform((build_directory / "new.bc").read_bytes()))
    build_directory.run(
        "objcopy", f"--update-section=__CLANG_OFFLOAD_BUNDLE__{SPIR_BUNDLE_ID}=new.bc", name
    )
    return name
