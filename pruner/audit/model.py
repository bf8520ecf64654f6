"""The immutable records of an inventory, which every command and renderer reads."""

from typing import Literal, NamedTuple

from pruner.formats.containers.kpack import KpackReference
from pruner.formats.device.module import Kernel

CodeState = Literal["needed", "library", "unused", "repeated", "empty", "unknown"]
"""`library` is library code in use, `unused` is other library code, `repeated` is a duplicate."""
ContentCategory = Literal["kernels", "device code, no kernel", "empty payloads", "host only"]
CodeStage = Literal["payload", "image"]
FileRole = Literal["program", "library", "debug info"]
OpenMpRuntime = Literal["copied", "linked once"]

PRUNABLE_STATES: tuple[CodeState, ...] = ("empty", "unused", "repeated")


class Device(NamedTuple):
    """One binary of an image that holds several."""

    target: str
    size: int
    """Bytes in the file; for a compressed image, a proportional share of them."""
    copy_of: str = ""
    """With `measure_sizes`: the target of a byte-identical binary in the same image."""


class BodyFingerprint(NamedTuple):
    symbol: str
    comparison_key: str
    """The format, optimization level and call count. Only bodies with equal keys are comparable."""
    digest: str


class InvalidKernel(NamedTuple):
    """A kernel that Intel's compiler replaced with a stub, which the driver refuses to launch."""

    target: str
    symbol: str
    reason: str


class EstimatedSavings(NamedTuple):
    """The bytes of a linked file's SYCL images that could be saved, estimated from a sample."""

    compression_bytes: int = 0
    debug_info_bytes: int = 0
    split_overhead_bytes: int = 0
    """The definitions that single-kernel images duplicate."""


class Code(NamedTuple):
    """A payload or an image.

    A field that names a member of `ScanOptions` is None unless that option computed it.
    """

    stage: CodeStage
    kind: str
    target: str
    format: str
    size: int
    """Bytes in the file, after any compression."""
    digest: str
    """The digest of the decompressed code, and of a SYCL image's entries, properties and
    options."""
    state: CodeState
    reason: str
    kernels: tuple[Kernel, ...] = ()
    openmp_runtime: OpenMpRuntime | None = None
    devices: tuple[Device, ...] = ()
    options: str = ""
    """The runtime's compile and link options for a SYCL image."""
    imports: tuple[str, ...] = ()
    exports: tuple[str, ...] = ()
    kernel_weights: tuple[int, ...] | None = None
    """With `measure_sizes`: each kernel's relative share of the code; empty if unknown."""
    body_fingerprints: tuple[BodyFingerprint, ...] | None = None
    """With `fingerprint_symbols` or `find_defects`: for the kernels whose names may collide."""
    disassembly_error: str = ""
    """The reason why the kernel bodies could not be read; empty if they could."""
    family_target: str | None = None
    """With `find_defects`: the family of GPUs that load a binary for one Intel GPU; empty if
    none."""
    invalid_kernels: tuple[InvalidKernel, ...] | None = None
    """With `find_defects`."""
    undefined_variables: tuple[str, ...] | None = None
    """With `find_defects`: the variables that a SYCL image uses and does not define."""
    kpack_library: str = ""
    """In a `.kpack` file: the name of the library that the code belongs to."""
    properties_digest: str | None = None
    """With `compute_properties_digest`: the digest of a SYCL image's entries and properties."""

    @property
    def short_digest(self) -> str:
        """The digest prefix that identifies this code in reports and extracted file names."""
        return self.digest[:12]

    @property
    def targets(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(device.target for device in self.devices)) or (self.target,)

    @property
    def effective_targets(self) -> tuple[str, ...]:
        """The targets by which the GPU driver selects the devices for this code."""
        return (self.family_target,) if self.family_target else self.targets


class Unit(NamedTuple):
    """An object, an archive member, a linked file, or a file of bare device code."""

    location: str
    """The nested path, such as `dist/x.whl: lib/libk.a(k.o)`."""
    file: str
    """The file on disk that it was found in."""
    type: Literal["object", "linked", "device code"]
    codes: tuple[Code, ...] = ()
    lost_kernels: tuple[str, ...] = ()
    """The kernels that were compiled into a linked file, and that none of its images holds."""
    role: FileRole | None = None
    has_kernel_submissions: bool = False
    """Whether the host code submits kernels. For a file without kernels, only `find_defects`
    checks."""
    estimated_savings: EstimatedSavings = EstimatedSavings()
    dropped_kernel_hashes: frozenset[bytes] = frozenset()
    """The name hashes of the dead kernels that a lean link dropped from a linked file."""
    dead_kernels: frozenset[str] = frozenset()
    """With `measure_sizes`: the kernels whose names the host code of a linked file lacks."""
    kpack_reference: KpackReference | None = None
    """The location of a linked file's HIP code, if ROCm's packaging removed it."""
    size: int = 0
    """The size in bytes of the file or member, including host code."""

    @property
    def member(self) -> str:
        """The location within `file`, such as `: lib/libk.a(k.o)`; empty for the file itself."""
        return self.location.removeprefix(self.file)

    @property
    def holding(self) -> ContentCategory:
        if any(code.kernels for code in self.codes):
            return "kernels"
        if any(code.state != "empty" for code in self.codes):
            return "device code, no kernel"
        return "empty payloads" if self.codes else "host only"


class Problem(NamedTuple):
    """A file, or a part of one, that could not be read."""

    location: str
    file: str
    cause: str

    def __str__(self) -> str:
        return f"{self.location}: {self.cause}"


class Inventory(NamedTuple):
    units: tuple[Unit, ...]
    problems: tuple[Problem, ...]
