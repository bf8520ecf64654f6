"""Attributes the device code in `.kpack` files to the ROCm libraries that refer to it."""

import glob
import os
from fnmatch import fnmatchcase

from pruner.audit.model import Code, Inventory, Problem, Unit
from pruner.formats.containers import kpack


def attach_kpack_code(inventory: Inventory) -> Inventory:
    """Return `inventory` with the code of each `.kpack` file moved to its library.

    A library whose code is in none of the files becomes a Problem. Code that no library refers to
    stays with its `.kpack` file.
    """
    if not any(unit.kpack_reference for unit in inventory.units):
        return inventory
    codes_by_library: dict[str, dict[str, list[Code]]] = {}
    """By the library's name in the table of contents, then by the location of the `.kpack` file."""
    for unit in inventory.units:
        for code in unit.codes:
            if code.kpack_library:
                codes_by_library.setdefault(code.kpack_library, {}).setdefault(
                    unit.location, []
                ).append(code)
    attached: set[tuple[str, str]] = set()
    units, problems = [], list(inventory.problems)
    for unit in inventory.units:
        if reference := unit.kpack_reference:
            codes_by_kpack = codes_by_library.get(reference.library_name, {})
            kpack_locations = [
                kpack_location
                for kpack_location in codes_by_kpack
                if _is_in_search_path(kpack_location, unit.location, reference)
            ]
            attached.update(
                (kpack_location, reference.library_name) for kpack_location in kpack_locations
            )
            codes = [
                code._replace(kpack_library="")
                for kpack_location in kpack_locations
                for code in codes_by_kpack[kpack_location]
            ]
            unit = unit._replace(codes=(*unit.codes, *codes))
            if not kpack_locations:
                paths = " or ".join(reference.search_paths)
                cause = f"HIP code was moved to {paths}, which is not among the scanned files"
                problems.append(Problem(unit.location, unit.file, cause))
                if not unit.codes:
                    continue
        units.append(unit)
    remaining = (_remove_attached_code(unit, attached) for unit in units)
    return Inventory(tuple(filter(None, remaining)), tuple(problems))


def _remove_attached_code(unit: Unit, attached: set[tuple[str, str]]) -> Unit | None:
    codes = tuple(
        code for code in unit.codes if (unit.location, code.kpack_library) not in attached
    )
    return unit._replace(codes=codes) if codes or not unit.codes else None


def _is_in_search_path(
    kpack_location: str, library_location: str, reference: kpack.KpackReference
) -> bool:
    directory = os.path.dirname(_get_installed_path(library_location))
    paths = (os.path.normpath(os.path.join(directory, path)) for path in reference.search_paths)
    patterns = (glob.escape(path).replace(kpack.ARCH_PLACEHOLDER, "*") for path in paths)
    return any(fnmatchcase(_get_installed_path(kpack_location), pattern) for pattern in patterns)


def _get_installed_path(location: str) -> str:
    """Return the path of `location`, assuming one prefix: ROCm has a package for each GPU."""
    if os.path.exists(location):
        return os.path.abspath(location)
    return os.path.normpath(location.rpartition(": ")[2])
