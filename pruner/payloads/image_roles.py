"""Classifies compiled images by whether a program can use them."""

from collections.abc import Collection, Mapping, Sequence
from typing import Literal, NamedTuple

ImageRole = Literal["needed", "library", "unused", "empty"]
"""`library` is library code that the runtime or a needed image uses; `unused` is any other."""

EXPORTED_SYMBOLS_PROPERTY = "SYCL/exported symbols"
IMPORTED_SYMBOLS_PROPERTY = "SYCL/imported symbols"
DEVICELIB_METADATA_PROPERTY = "SYCL/devicelib metadata"
# An image with no entry is still reachable through any of these.
_REACHABILITY_PROPERTIES = (
    EXPORTED_SYMBOLS_PROPERTY,
    "SYCL/device globals",
    "SYCL/host pipes",
    "SYCL/registered kernels",
    "SYCL/virtual functions",
)
ROLE_PROPERTY_SETS = (
    *_REACHABILITY_PROPERTIES,
    IMPORTED_SYMBOLS_PROPERTY,
    DEVICELIB_METADATA_PROPERTY,
)
"""The property sets that a role depends on."""


class ImageInterface(NamedTuple):
    """The entry names and property sets of an image, as the SYCL runtime reads them."""

    entry_names: Sequence[str]
    properties: Mapping[str, Collection[str]]
    is_library_only: bool = False
    """Whether every entry is a function of the toolchain's device libraries."""


def classify_images(images: Sequence[ImageInterface]) -> list[ImageRole]:
    """Return the role of each of `images`, which have one target, following their imports."""
    roles = [_classify_image(image) for image in images]
    exporters: dict[str, list[int]] = {}
    for index, image in enumerate(images):
        if roles[index] == "unused":
            for name in image.properties.get(EXPORTED_SYMBOLS_PROPERTY, ()):
                exporters.setdefault(name, []).append(index)
    pending = [index for index, role in enumerate(roles) if role in ("needed", "library")]
    while pending:
        for name in images[pending.pop()].properties.get(IMPORTED_SYMBOLS_PROPERTY, ()):
            for index in exporters.pop(name, ()):
                if roles[index] == "unused":
                    roles[index] = "library"
                    pending.append(index)
    return roles


def _classify_image(image: ImageInterface) -> ImageRole:
    if image.properties.get(DEVICELIB_METADATA_PROPERTY):
        return "library"
    if image.entry_names:
        return "unused" if image.is_library_only else "needed"
    return "needed" if any(map(image.properties.get, _REACHABILITY_PROPERTIES)) else "empty"
