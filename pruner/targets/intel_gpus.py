"""Identify the target device of an Intel GPU binary from its notes or its header."""

from pruner.formats.device import device_elf, patch_tokens
from pruner.formats.host import elf_tables
from pruner.formats.host.elf import ElfFile
from pruner.targets import intel

# Binaries from older ocloc versions have no IP version, only a core or product ID and a stepping.
_XE_HPG, _XE_HPC = 3079, 3080
_CORES = {11: "bdw", 12: "gen9", 15: "gen11", 18: "gen12lp", _XE_HPC: "pvc"}
_STEPPINGS = {
    (_XE_HPG, 8): "acm_g10",
    (_XE_HPG, 5): "acm_g11",
    (_XE_HPG, 0): "acm_g12",
    (_XE_HPC, 0): "pvc_sdv",
}
_CORE_BY_PRODUCT = {18: 12, 19: 12, 20: 12, 1270: _XE_HPG, 1271: _XE_HPC}
_PRODUCTS = {
    **{16: "bdw", 22: "apl", 23: "glk", 26: "icllp", 27: "lkf", 28: "ehl"},
    **{29: "tgllp", 30: "rkl", 31: "adl_s", 32: "adl_p", 33: "adl_n", 1210: "dg1"},
}
_NOTE_PRODUCT, _NOTE_FLAGS, _NOTE_IP_VERSION = 1, 3, 6


def read_device_name(file: ElfFile) -> str:
    """Return the device that `file` declares, or an empty string."""
    if program := device_elf.find_patch_token_program(file):
        return get_device_for_core(*patch_tokens.read_core_and_stepping(program))
    product, flags, ip_version = _read_notes(file)
    if ip_version:
        return _decode_ip_version(ip_version)
    return _PRODUCTS.get(product) or get_device_for_core(
        _CORE_BY_PRODUCT.get(product, 0), flags >> 8 & 0x1F
    )


def read_device_family(file: ElfFile) -> str:
    """Return the family on which the GPU driver loads `file`; empty if device-specific."""
    _, _, ip_version = _read_notes(file)
    return intel.FAMILY_BY_BASE_DEVICE.get(_decode_ip_version(ip_version), "")


def get_device_for_core(core: int, stepping: int) -> str:
    return _STEPPINGS.get((core, stepping)) or _CORES.get(core, "")


def _read_notes(file: ElfFile) -> list[int]:
    notes = elf_tables.read_notes(file, ".note.intelgt.compat")
    note_types = (_NOTE_PRODUCT, _NOTE_FLAGS, _NOTE_IP_VERSION)
    return [int.from_bytes(notes.get(note_type, b"")[:4], "little") for note_type in note_types]


def _decode_ip_version(ip_version: int) -> str:
    return intel.normalize_arch(f"{ip_version >> 22}.{ip_version >> 14 & 0xFF}.{ip_version & 0x3F}")
