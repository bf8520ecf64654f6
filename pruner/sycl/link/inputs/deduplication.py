"""Detects duplicate images whose removal the SYCL runtime cannot observe."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

_DEVICE_GLOBALS, _HOST_PIPES = "SYCL/device globals", "SYCL/host pipes"
STATEFUL_PROPERTY_SETS = (_DEVICE_GLOBALS, _HOST_PIPES)
# A device global's property holds its length, the variable's size, and the image scope flag.
_IMAGE_SCOPE = slice(12, 16)


class ImageIdentity(NamedTuple):
    digest: str
    """The digest of the image's code, entries and properties."""
    entries: tuple[str, ...]
    has_state: bool
    """True if each copy has separate variables, which makes duplicates observable."""


def has_state(properties: Mapping[str, Mapping[str, int | bytes]]) -> bool:
    """Return True if `properties` declare a host pipe or an image-scope device global."""
    variables = properties.get(_DEVICE_GLOBALS, {}).values()
    image_scope_flags = (isinstance(value, int) or any(value[_IMAGE_SCOPE]) for value in variables)
    return any(image_scope_flags) or bool(properties.get(_HOST_PIPES))


class ImageDeduplicator:
    """Tracks images in registration order.

    A duplicate is kept if another image with one of its kernels was registered in between, because
    the order determines which kernel body runs.
    """

    def __init__(self) -> None:
        self._last_digests: dict[tuple[str, str], str] = {}

    def add_images(self, target: str, images: Sequence[ImageIdentity]) -> bool:
        """Record `images`, which are kept or dropped together; return True to keep them."""
        digests = {
            (target, name): image.digest
            for image in images
            for name in image.entries or (image.digest,)
        }
        is_duplicate = all(self._last_digests.get(key) == digest for key, digest in digests.items())
        self._last_digests |= digests
        return not images or not is_duplicate or any(image.has_state for image in images)
