"""Defines the generic nodes of the action graph. Equal nodes are built only once."""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

from pruner.engine.graph.value import Value
from pruner.errors import FallbackError

ArtifactRole = Literal["payload", "library", "image"]
Replacement = Sequence["Node | str"]
"""The replacement of a node. In a tuple field, it may be any number of nodes and arguments."""


class Node(Value):
    @cached_property
    def inputs(self) -> Sequence[Node]:
        """The nodes in the fields, at any depth of tuples and `InputArg`s."""
        return list(_iterate_nodes([getattr(self, name) for name in self.compared_fields]))

    def map_inputs(self, function: Callable[[Node], Replacement]) -> Self:
        """Return a copy in which each input is replaced with `function(input)`."""
        changes = {}
        for name in self.compared_fields if self.inputs else ():
            (changes[name],) = _map_nodes(getattr(self, name), function)
        return self.replace(**changes) if changes else self


class InputArg(Value):
    """An argument that consists of `prefix` and the path of the file of `node`."""

    prefix: str
    node: Node


class OutputArg(Value):
    """An argument that consists of `prefix` and the path of an output that ends in `suffix`."""

    prefix: str
    suffix: str


class DepfileArg(OutputArg):
    """An output, other than the first, that lists the files that the tool read, in make syntax."""


class SourceArg(str):
    """The path of a file that the tool reads in place, and lists in its depfile."""


class Extent(NamedTuple):
    """A byte range of a file."""

    file: str
    start: int
    size: int


class Artifact(Node, not_compared=("source", "unit", "kernels")):
    """Existing content, identified by its digest. An `Extent` is read only when it is needed."""

    digest: str
    suffix: str
    role: ArtifactRole
    source: bytes | Extent
    unit: str = ""
    """The user-visible name of a payload's unit."""
    kernels: tuple[str, ...] = ()
    """The kernels that a payload is known to contain."""

    @property
    def size(self) -> int:
        return len(self.source) if isinstance(self.source, bytes) else self.source.size

    def read(self) -> bytes:
        """Return the content. Raise FallbackError if its file is unreadable or has changed."""
        if isinstance(self.source, bytes):
            return self.source
        try:
            with open(self.source.file, "rb") as file:
                file.seek(self.source.start)
                content = file.read(self.source.size)
        except OSError as error:
            raise FallbackError(
                "unreadable-input", f"{self.source.file}: {error.strerror}"
            ) from None
        if compute_digest(content) != self.digest:
            raise FallbackError(
                "unreadable-input", f"{self.source.file}: it changed during the link"
            )
        return content


class Action(Node):
    """A cacheable run of `tool`. Each `OutputArg` is an output; with none, stdout is the output.

    As the input of another node, an action denotes its first output.
    """

    tool: str
    args: tuple[str | InputArg | OutputArg, ...]

    @property
    def name(self) -> str:
        return os.path.basename(self.tool)

    @cached_property
    def has_depfile(self) -> bool:
        return DepfileArg in map(type, self.args)


def compute_digest(content: bytes | memoryview) -> str:
    return hashlib.sha256(content).hexdigest()


def make_artifact(content: bytes, suffix: str, role: ArtifactRole) -> Artifact:
    return Artifact(compute_digest(content), suffix, role, content)


def _iterate_nodes(values: Sequence[object]) -> Iterator[Node]:
    for value in values:
        if isinstance(value, Node):
            yield value
        elif isinstance(value, InputArg):
            yield value.node
        elif isinstance(value, tuple):
            yield from _iterate_nodes(value)


def _map_nodes(value: object, function: Callable[[Node], Replacement]) -> Sequence[Any]:
    if isinstance(value, Node):
        return function(value)
    if isinstance(value, InputArg):
        items = function(value.node)
        return [item if isinstance(item, str) else InputArg(value.prefix, item) for item in items]
    if isinstance(value, tuple):
        items = [mapped for item in value for mapped in _map_nodes(item, function)]
        # Preserve the type of a named tuple.
        return [tuple.__new__(type(value), items)]
    return [value]
