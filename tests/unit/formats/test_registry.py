"""Tests the detection of device formats."""

import subprocess
import sys

import pytest

from pruner.formats.device import bitcode, patch_tokens, registry, spirv
from pruner.formats.host import archive, elf
from pruner.formats.region import FormatError, Region


@pytest.mark.parametrize(
    ("prefix", "format_name", "file_suffix"),
    [
        (bitcode.MAGIC, "bitcode", "bc"),
        (spirv.MAGIC, "spirv", "spv"),
        (elf.MAGIC_ELF64_LSB, "elf", "elf"),
        (elf.MAGIC + b"\1\1", "other", "elf"),
        (archive.MAGIC + archive.serialize_member("64.dg2", b"x"), "fat binary", "bin"),
        (archive.serialize_archive([b"x"]), "other", "bin"),
        (patch_tokens.MAGIC, "patch tokens", "bin"),
        (b"// comment\n.version 8.0\n", "ptx", "ptx"),
        (b"", "other", "bin"),
    ],
)
def test_format_is_detected_by_signature(prefix, format_name, file_suffix):
    code_class = registry.detect_format(Region(prefix))
    assert (code_class.format_name, code_class.file_suffix) == (format_name, file_suffix)


def test_unknown_format_has_no_module_and_fails_validation():
    code = registry.open_code(Region(b"text"))
    assert code.analyze_module() is None
    with pytest.raises(FormatError, match="4 bytes in no known format"):
        code.validate()


def test_detection_imports_only_the_matching_reader():
    script = (
        "import sys; from pruner.formats.device import registry\n"
        f"registry.detect_format(registry.Region({spirv.MAGIC}))\n"
        "print(*sorted(name for name in sys.modules if 'formats.device.' in name))"
    )
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    names = [name.removeprefix("pruner.formats.device.") for name in modules]
    assert names == ["module", "readers", "readers.spirv", "registry", "spirv"]
