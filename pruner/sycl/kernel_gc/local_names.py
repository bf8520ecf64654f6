"""Removes from an image the local names that `llvm-link` numbers across a whole link.

They change when a kernel is added to any input, which would cause a cache miss for the image.
"""

import re
from collections.abc import Container

from pruner.engine.graph.nodes import Artifact
from pruner.engine.workspace import Workspace
from pruner.formats.device import bitcode, bitcode_editing, spirv
from pruner.formats.region import FormatError, Region

_DEBUG_FLAG = b"Debug Info Version"
# Debuggers show type names, and Intel's compiler may depend on them in ESIMD and matrix code.
_NEEDS_TYPE_NAMES = re.compile(
    rb"DebugInfo|SPIRV\.debug|SPV_INTEL_vector_compute|SPV_INTEL_joint_matrix|cooperative_matrix"
)


def normalize_names(code: Artifact, entry_points: Container[str], workspace: Workspace) -> Artifact:
    """Return `code`, the input or output of any back-end action, without numbered names.

    Only bitcode and SPIR-V change. The names in `entry_points` are preserved.
    """
    original = normalized = code.read()
    try:
        if original.startswith(bitcode.MAGIC) and _DEBUG_FLAG not in original:
            module = bitcode.BitcodeModule(Region(original))
            normalized = bitcode_editing.strip_local_symbol_suffixes(module, entry_points)
            if not module.triple.startswith("spir"):
                # The code generator reads this bitcode, so its key must omit the type names.
                digest = bitcode.BitcodeModule(Region(normalized)).compute_code_digest()
                return Artifact(digest, code.suffix, code.role, normalized)
        elif original.startswith(spirv.MAGIC) and not _NEEDS_TYPE_NAMES.search(original):
            normalized = spirv.strip_type_names(original)
    except FormatError:
        return code
    return code if normalized == original else workspace.spool_content(normalized, code.suffix)
