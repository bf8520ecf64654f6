"""Estimates the possible size savings of a file's SYCL images from a sample of them."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from compression import zstd
from itertools import accumulate

from pruner.audit.model import Code, EstimatedSavings
from pruner.formats import compression
from pruner.formats.device import spirv, spirv_layout
from pruner.formats.device.registry import open_code
from pruner.formats.region import Region
from pruner.payloads import containers
from pruner.payloads.containers import OffloadEntry

MAX_SAMPLE_IMAGES = 16
MAX_SAMPLE_BYTES = 2 << 20
"""The limits on the images of a file that are sampled, and on the bytes that are compressed."""

# The values that `--offload-compress` uses.
_ZSTD_LEVEL, _MIN_COMPRESSED_SIZE = 10, 512

_Sample = list[tuple[Region, float]]
"""Pairs of a decompressed image and the number of file bytes that it represents."""


def estimate_savings(codes: Sequence[Code], stored_images: Sequence[Region]) -> EstimatedSavings:
    """Estimate the savings for `codes`, whose bytes in the file are `stored_images`."""

    def sample_images(is_candidate: Callable[[Code, Region], bool]) -> _Sample:
        pairs = zip(codes, stored_images, strict=True)
        return _select_sample([data for code, data in pairs if data and is_candidate(code, data)])

    def is_compressible(code: Code, data: Region) -> bool:
        return code.size >= _MIN_COMPRESSED_SIZE and not data.startswith(compression.ZSTD_MAGIC)

    image_counts = Counter(min(len(code.kernels), 2) for code in codes)
    is_split = image_counts[1] > 4 * (image_counts[2] + 1)
    single_kernel_sample = sample_images(
        lambda code, _: is_split and len(code.kernels) == 1 and code.format == "spirv"
    )
    return EstimatedSavings(
        _estimate_compression_savings(sample_images(is_compressible)),
        round(
            sum(
                _get_debug_info_fraction(data) * size
                for data, size in sample_images(lambda *_: True)
            )
        ),
        _estimate_split_overhead(single_kernel_sample),
    )


def _select_sample(images: Sequence[Region]) -> _Sample:
    """Sample `images` at equal byte intervals, so that each is weighted by its size."""
    if len(images) <= MAX_SAMPLE_IMAGES:
        return [(compression.decompress_image(image), len(image)) for image in images]
    ends = list(accumulate(map(len, images)))
    step = ends[-1] / MAX_SAMPLE_IMAGES
    hit_counts = Counter(
        bisect_right(ends, (index + 0.5) * step) for index in range(MAX_SAMPLE_IMAGES)
    )
    return [
        (compression.decompress_image(images[index]), count * step)
        for index, count in hit_counts.items()
    ]


def _estimate_compression_savings(sample: _Sample) -> int:
    saved = 0.0
    for data, size in sample:
        # The start of an image is names, which compress better than its code.
        length = min(len(data), MAX_SAMPLE_BYTES // len(sample))
        middle = data.get_slice((len(data) - length) // 2, length, "sample")
        saved += size * max(0, 1 - len(zstd.compress(middle.get_view(), _ZSTD_LEVEL)) / length)
    return round(saved)


def _get_debug_info_fraction(image: Region) -> float:
    binaries = [entry.data for entry in containers.split_image(OffloadEntry("sycl", "", image, 0))]
    return sum(open_code(binary).get_debug_info_size() for binary in binaries) / max(
        1, sum(map(len, binaries))
    )


def _estimate_split_overhead(sample: _Sample) -> int:
    """Estimate the duplicate bytes that merging the images of `sample` would remove."""
    modules = [(data, size) for data, size in sample if data.startswith(spirv.MAGIC)]
    definition_sizes = [spirv_layout.measure_shareable_definitions(data) for data, _ in modules]
    module_counts: Counter[Hashable] = Counter(
        key for shareable in definition_sizes for key in shareable
    )
    return round(
        sum(
            size
            * sum(
                definition_size * (1 - 1 / module_counts[key])
                for key, definition_size in shareable.items()
            )
            / len(data)
            for (data, size), shareable in zip(modules, definition_sizes, strict=True)
        )
    )
