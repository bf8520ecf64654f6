"""Classifies the change between two versions of an image: code, options, names and so on."""

import hashlib
import os
import tempfile
from collections.abc import Buffer, Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache, partial
from itertools import zip_longest
from typing import Literal, NamedTuple, get_args

from pruner.audit.analysis import bodies
from pruner.audit.analysis.code import ScanOptions
from pruner.audit.analysis.stripping import (
    StripOptions,
    has_debug_info,
    strip_binaries,
    strip_image,
)
from pruner.audit.model import Code, Unit
from pruner.audit.scan import rescan_units
from pruner.formats.device import device_elf, openmp_names, zebin
from pruner.formats.host import elf
from pruner.formats.isolation import map_in_subprocess
from pruner.formats.region import FormatError, Region, map_file
from pruner.payloads import containers
from pruner.payloads.containers import OffloadEntry

ChangeKind = Literal["code", "properties", "options", "debug information", "names"]
CHANGE_KINDS: tuple[ChangeKind, ...] = get_args(ChangeKind)
"""All change kinds, in descending order of severity."""

DigestPair = tuple[str, str]
"""The digests of an old and a new version of an image."""

_STRIP_OPTIONS_BY_CHANGE: dict[tuple[ChangeKind, ...], StripOptions] = {
    (): StripOptions(),
    ("names",): StripOptions(strip_names=True),
    ("debug information",): StripOptions(strip_debug_info=True),
    ("debug information", "names"): StripOptions(strip_names=True, strip_debug_info=True),
}


class ImageChange(NamedTuple):
    change_kinds: frozenset[ChangeKind] = frozenset(["code"])
    """Empty if two images for different targets have equal binaries for their common targets."""
    unchanged_kernels: frozenset[str] = frozenset()
    """The kernels with identical instructions, in an image in which other kernels changed."""


def classify_image_changes(
    pairs: Collection[DigestPair], units: Sequence[Unit]
) -> dict[DigestPair, ImageChange]:
    """Rescan the changed images of `units`, and classify each of `pairs`.

    A pair that cannot be read or parsed is classified as a code change.
    """
    if not pairs:
        return {}
    with tempfile.TemporaryDirectory(prefix="pruner-") as directory:
        codes = _copy_images({digest for pair in pairs for digest in pair}, units, directory)
        compare = _ImageComparator(codes, directory).compare_pair
        readable_pairs = [pair for pair in pairs if pair[0] in codes and pair[1] in codes]
        changes_by_pair = dict.fromkeys(pairs, ImageChange())
        for pair, result in zip(
            readable_pairs, map_in_subprocess(compare, readable_pairs), strict=True
        ):
            if isinstance(result, ImageChange):
                changes_by_pair[pair] = result
        return changes_by_pair


class _ImageComparator:
    """Compares the images that `_copy_images` wrote. Its bound methods can be pickled."""

    def __init__(self, codes: dict[str, Code], directory: str) -> None:
        self._codes = codes
        self._directory = directory

    def compare_pair(self, pair: DigestPair) -> ImageChange:
        old, new = (self._codes[digest] for digest in pair)
        old_data, new_data = map(self._map_image, pair)
        names = openmp_names.match_kernels(_list_symbols(old), _list_symbols(new))
        symbols = {names.get(symbol, symbol) for symbol in _list_symbols(old)}
        change_kinds = _find_changes(
            old, new, old_data, new_data, symbols == set(_list_symbols(new))
        )
        if "code" not in change_kinds or len(old.kernels) == len(new.kernels) == 1:
            return ImageChange(frozenset(change_kinds))
        old_digests, new_digests = map(self._get_body_digests, pair)
        old_digests = {names.get(symbol, symbol): body for symbol, body in old_digests.items()}
        # If no kernel body differs, the change is in shared code or data, and affects all of them.
        unchanged = old_digests.items() & new_digests.items() if old_digests != new_digests else ()
        return ImageChange(frozenset(change_kinds), frozenset(symbol for symbol, _ in unchanged))

    @cached_property
    def _get_body_digests(self) -> Callable[[str], dict[str, str]]:
        # After a change of the split, one large image is compared with many small ones.
        return lru_cache(maxsize=64)(
            lambda digest: _compute_body_digests(self._codes[digest], self._map_image(digest))
        )

    def _map_image(self, digest: str) -> Region:
        return map_file(os.path.join(self._directory, digest))


def _copy_images(digests: set[str], units: Sequence[Unit], directory: str) -> dict[str, Code]:
    """Write the images with `digests` to `directory`, so that only two are in memory at a time."""

    containing_units = [
        unit for unit in units if any(code.digest in digests for code in unit.codes)
    ]
    write = partial(_copy_image, digests, directory)
    rescanned = rescan_units(
        containing_units, ScanOptions(compute_properties_digest=True, visit_code=write)
    )
    return {code.digest: code for unit in rescanned.units for code in unit.codes}


def _copy_image(digests: set[str], directory: str, code: Code, data: Region) -> None:
    if code.digest in digests:
        try:
            with open(os.path.join(directory, code.digest), "wb") as file:
                file.write(data.get_view())
        except OSError as error:
            raise FormatError(f"cannot copy an image: {error.strerror}") from None


def _list_symbols(code: Code) -> list[str]:
    return [kernel.symbol for kernel in code.kernels]


def _find_changes(
    old: Code, new: Code, old_data: Region, new_data: Region, have_same_kernels: bool
) -> set[ChangeKind]:
    if set(old.targets) != set(new.targets):
        targets = sorted(set(old.targets) & set(new.targets))
        binaries = strip_binaries(old_data, targets), strip_binaries(new_data, targets)
        return set() if have_same_kernels and _are_chunks_equal(*binaries) else {"code"}
    change_kinds: set[ChangeKind] = set()
    if old.properties_digest != new.properties_digest:
        change_kinds.add("properties")
    old_options, new_options = map(_read_backend_options, (old_data, new_data))
    if (old.options, old_options) != (new.options, new_options):
        change_kinds.add("options")
    if old_data.get_view() == new_data.get_view():
        # With no other difference, an option moved between the JIT compile and link options.
        return change_kinds or {"options"}
    if not have_same_kernels:
        return change_kinds | {"code"}
    have_debug_info = has_debug_info(old_data) and has_debug_info(new_data)
    for stripped_kinds, strip_options in _STRIP_OPTIONS_BY_CHANGE.items():
        chunks = strip_image(old_data, strip_options), strip_image(new_data, strip_options)
        if (have_debug_info or not strip_options.strip_debug_info) and _are_chunks_equal(*chunks):
            # With no other cause, the input hash differs only because a name changed.
            return change_kinds.union(stripped_kinds) or {"names"}
    return change_kinds | {"code"}


def _are_chunks_equal(old: Iterable[bytes], new: Iterable[bytes]) -> bool:
    return all(old_chunk == new_chunk for old_chunk, new_chunk in zip_longest(old, new))


def _iterate_elf_binaries(image: Region) -> Iterator[elf.ElfFile]:
    """Yield the ELF binaries of `image`, one for each device."""
    for entry in containers.split_image(OffloadEntry("", "", image, 0)):
        if entry.data.startswith(elf.MAGIC_ELF64_LSB):
            yield elf.ElfFile(entry.data)


def _read_backend_options(image: Region) -> list[list[bytes]]:
    return [
        zebin.read_build_options(binary)
        for binary in filter(zebin.is_zebin, _iterate_elf_binaries(image))
    ]


def _compute_body_digests(code: Code, image: Region) -> dict[str, str]:
    """Return a digest of each kernel of `code`, by symbol.

    The source is, in order of preference: Intel GPU machine code; SPIR-V, bitcode or PTX; and AMD
    or CPU machine code.
    """
    symbols = set(_list_symbols(code))
    zebins = filter(zebin.is_zebin, _iterate_elf_binaries(image))
    return (
        _hash_function_code(map(zebin.read_kernel_code, zebins), symbols)
        or {
            body.symbol: body.digest
            for body in bodies.compute_body_fingerprints(code, image, symbols)
        }
        or _hash_function_code(
            map(device_elf.read_function_code, _iterate_elf_binaries(image)), symbols
        )
    )


def _hash_function_code(
    binaries: Iterable[Mapping[str, Buffer]], symbols: set[str]
) -> dict[str, str]:
    """Return, for each of `symbols`, the concatenated digests of its code in all `binaries`."""
    digests: dict[str, str] = {}
    for code_by_symbol in binaries:
        for symbol in symbols & code_by_symbol.keys():
            digest = hashlib.sha256(code_by_symbol[symbol]).hexdigest()
            digests[symbol] = digests.get(symbol, "") + digest
    return digests
