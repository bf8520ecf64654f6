"""Computes the cache keys of nodes.

A key covers everything that an action reads. It excludes the paths of the build directory and the
toolchain, so that other checkouts and machines get hits.
"""

import os
import threading
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pruner.cache import entry
from pruner.cache.file_digests import FileDigestCache
from pruner.cache.storage import Cache
from pruner.engine import implicit_inputs
from pruner.engine.graph.nodes import Action, Artifact, InputArg, Node, OutputArg, SourceArg
from pruner.engine.implicit_inputs import ImplicitInputs
from pruner.errors import UncacheableError
from pruner.toolchain import option_allowlist, tool_identity, tools
from pruner.toolchain.option_allowlist import GRAPH_FILE
from pruner.toolchain.tool_identity import ToolIdentity
from pruner.util import log
from pruner.util.environment import select_variables

_INCLUDE_PATH_VARIABLES = r"CPATH|\w+_INCLUDE_PATH"

CommandTemplate = tuple[str, ...]
"""An action's tool and arguments, with `GRAPH_FILE` for each input and output path."""


class CacheKey(NamedTuple):
    """A key in separate parts, so that `pruner explain` can name the part that caused a miss."""

    inputs: str = ""
    flags: str = ""
    tools: str = ""
    libraries: str = ""
    """The digest of the device libraries, and of every other file that an option names."""
    environment: str = ""
    uncacheable_reason: str = ""
    """If not empty, the reason why no entry may be read or written under this key."""

    @staticmethod
    def combine(keys: Iterable[CacheKey]) -> CacheKey:
        """Return the partwise digest of `keys`, with the first uncacheable reason among them."""
        *parts, reasons = zip(*keys, strict=True)
        combined = CacheKey(*(entry.compute_digest(*part) for part in parts))
        return combined._replace(uncacheable_reason=next(filter(None, reasons), ""))

    def get_parts(self) -> dict[str, str]:
        """Return the digests by the names that `pruner explain` prints."""
        names = ("inputs", "flags", "tools", "libraries", "environment")
        return dict(zip(names, self, strict=False))

    def get_entry_name(self, kind: str) -> str:
        return entry.compute_key(kind, *self)


class KeyCalculator:
    """Computes and memoizes keys. All methods may be called from any thread."""

    def __init__(self, cache: Cache) -> None:
        self.file_digests = FileDigestCache(cache)
        self.uses_option_allowlist = False
        """If true, an option outside `option_allowlist` makes its action uncacheable. A client
        that leaves it false must validate the options itself."""
        self._cache = cache
        self._node_keys: dict[Node, CacheKey] = {}
        self._command_keys: dict[CommandTemplate, CacheKey] = {}
        self._implicit_inputs: dict[CommandTemplate, ImplicitInputs] = {}
        self._tool_identities: dict[str, ToolIdentity] = {}
        self._lock = threading.Lock()

    def compute_key(self, node: Node) -> CacheKey:
        if node not in self._node_keys:
            key = self._hash_node(node)
            if isinstance(node, Action) and node.has_depfile:
                # The reason propagates to each consumer, whose key would lack the dependencies.
                key = key._replace(uncacheable_reason=f"{node.name} has undeclared inputs")
            name = getattr(node, "unit", "") or getattr(node, "name", "")
            log.write_record("key", type(node).__name__, name, key)
            self._node_keys[node] = key
        return self._node_keys[node]

    def compute_depfile_key(self, action: Action, dependencies: Sequence[str] = ()) -> CacheKey:
        """Return the key of `action`, which writes a depfile that lists `dependencies`."""
        if missing := [path for path in dependencies if not os.path.exists(path)]:
            return CacheKey(uncacheable_reason=f"{action.name}: no such dependency: {missing[0]}")
        # Include directories decide which files are found, so paths count by their spelling here.
        args = [arg for arg in action.args if isinstance(arg, str)]
        variables = select_variables(_INCLUDE_PATH_VARIABLES)
        contents = self.file_digests.compute_digest(dependencies)
        key = CacheKey(
            inputs=entry.compute_digest(contents, *dependencies),
            flags=entry.compute_digest(os.getcwd(), *args),
            environment=entry.compute_digest(*map("=".join, variables.items())),
        )
        return CacheKey.combine([self._hash_node(action), key])

    def compute_command_key(self, template: CommandTemplate) -> CacheKey:
        """Return the key of an action without its graph inputs."""
        if template not in self._command_keys:
            # The lock prevents two threads from hashing the same tool.
            with self._lock:
                self._command_keys[template] = self._hash_command(template)
        return self._command_keys[template]

    def get_tool_identity(self, tool: str) -> ToolIdentity:
        if tool not in self._tool_identities:
            self._tool_identities[tool] = tool_identity.identify_tool(tool, self._cache)
        return self._tool_identities[tool]

    def find_uncacheable_reason(self, template: CommandTemplate) -> str:
        """Return the `uncacheable_reason` of `compute_command_key`, without hashing the tool."""
        for program in implicit_inputs.list_programs(template):
            if not self.get_tool_identity(program).is_known:
                name = os.path.basename(program)
                return f"{name} is a script, an unknown tool or an incomplete installation"
        reason = self._get_implicit_inputs(template).uncacheable_reason
        return reason and f"{os.path.basename(template[0])}: {reason}"

    def list_tool_files(self, template: CommandTemplate) -> list[str]:
        """Return the files of the tool of `template`, and of the programs that it starts."""
        identities = map(self.get_tool_identity, implicit_inputs.list_programs(template))
        return [path for identity in identities for path in identity.files]

    def _hash_node(self, node: Node) -> CacheKey:
        fields = {name: getattr(node, name) for name in node.key_fields}
        keys = list(map(self.compute_key, node.inputs))
        if isinstance(node, Action):
            # The command key covers the files that these name, instead of their paths.
            del fields["tool"], fields["args"]
            keys.append(self.compute_command_key(get_command_template(node)))
        digest = entry.compute_digest(type(node).__name__, _serialize_field(tuple(fields.items())))
        if not isinstance(node, Artifact):
            return CacheKey.combine([CacheKey(flags=digest), *keys])
        return CacheKey(libraries=digest) if node.role == "library" else CacheKey(inputs=digest)

    def _get_implicit_inputs(self, template: CommandTemplate) -> ImplicitInputs:
        if template not in self._implicit_inputs:
            tool, *args = template
            inputs = ImplicitInputs(tool, args, self.get_tool_identity(tool).files)
            if self.uses_option_allowlist and not inputs.uncacheable_reason:
                try:
                    named_files = option_allowlist.list_input_files(tool, args)
                    inputs.files += [path for path in named_files if path not in inputs.files]
                except UncacheableError as error:
                    inputs.uncacheable_reason = str(error)
            self._implicit_inputs[template] = inputs
        return self._implicit_inputs[template]

    def _hash_command(self, template: CommandTemplate) -> CacheKey:
        if reason := self.find_uncacheable_reason(template):
            return CacheKey(uncacheable_reason=reason)
        inputs, tool_files = self._get_implicit_inputs(template), self.list_tool_files(template)
        self.file_digests.track_files(inputs.missing_paths)
        flags, cpu_option = inputs.flags, tools.get_tool_spec(template[0]).target_cpu_option
        if cpu_option and not any(cpu_option in flag for flag in flags):
            flags = [*flags, implicit_inputs.identify_host_cpu()]
        tool_digest = self.file_digests.compute_digest(tool_files)
        key = CacheKey(
            flags=entry.compute_digest(*flags),
            tools=entry.compute_digest(os.path.basename(template[0]), tool_digest),
            libraries=self.file_digests.compute_digest(
                [path for path in inputs.files if path not in tool_files]
            ),
            environment=entry.compute_digest(*map("=".join, inputs.environment.items())),
        )
        log.write_record("command key", template[0], key)
        log.write_record("key flags", template[0], flags)
        log.write_record("key tools", tool_files)
        log.write_record("key libraries", template[0], inputs.files)
        # A variable's value may be a credential.
        log.write_record("key environment", template[0], list(inputs.environment))
        return key


def get_command_template(action: Action) -> CommandTemplate:
    def format_arg(arg: str | InputArg | OutputArg) -> str:
        if isinstance(arg, str):
            # `compute_depfile_key` covers a source, which must not be parsed as a file of options.
            return GRAPH_FILE if isinstance(arg, SourceArg) and action.has_depfile else arg
        return arg.prefix + GRAPH_FILE + (arg.suffix if isinstance(arg, OutputArg) else "")

    return (action.tool, *map(format_arg, action.args))


def _serialize_field(value: object) -> str:
    """Return `value` as text, with a placeholder for each node. Nodes have their own keys."""
    if isinstance(value, Node):
        return GRAPH_FILE
    if isinstance(value, InputArg):
        return repr(value.prefix) + GRAPH_FILE
    if isinstance(value, tuple):
        return f"({','.join(map(_serialize_field, value))})"
    return repr(value)
