"""Defines the cache entries that list the results of a pipeline and of a whole device link."""

from collections.abc import Sequence
from typing import TypedDict

from pruner.engine.action_cache import EntryKind, SavedWork


class PipelineOutcome(SavedWork):
    log: Sequence[str]
    """The stdout and the stderr of the pipeline's tools."""
    unsupported_kernels: dict[str, str]
    """The kernels that the target cannot run, each with the cause."""
    dropped_kernels: list[str]
    """The dead kernels that a lean link removed."""


class PipelineMetadata(TypedDict):
    images: list[str]
    """The entry name of each image."""
    outcome: PipelineOutcome


class LinkMetadata(TypedDict):
    objects: list[list[str]]
    """The entry names of the objects of each `WrapperObject`."""
    outcomes: list[PipelineOutcome]


PIPELINE_ENTRY = EntryKind[PipelineMetadata]("pipeline")
LINK_ENTRY = EntryKind[LinkMetadata]("link")
"""An entry that lets an unchanged relink load its wrapper objects without reading any image."""
