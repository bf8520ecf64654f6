"""Searches and rewrites a graph of any node types."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from pruner.engine.graph.nodes import (
    Action,
    Artifact,
    Node,
    Replacement,
)


def find_nodes[N: Node](node_type: type[N], *roots: Node) -> list[N]:
    """Return the distinct nodes of `node_type` that are reachable from `roots`, in postorder."""
    visited: set[Node] = set()

    def visit_nodes(nodes: Sequence[Node]) -> Iterator[N]:
        for node in nodes:
            if node not in visited:
                visited.add(node)
                if not isinstance(node, Artifact):
                    yield from visit_nodes(node.inputs)
                if isinstance(node, node_type):
                    yield node

    return list(visit_nodes(roots))


def rewrite_graph[N: Node](root: N, replace_node: Callable[[Node], Replacement | None]) -> N:
    """Replace each node below `root` with `replace_node(node)`. If that is None, recurse."""

    def rewrite_node(node: Node) -> Replacement:
        replacement = replace_node(node)
        return [node.map_inputs(rewrite_node)] if replacement is None else replacement

    return root.map_inputs(rewrite_node)


def substitute_nodes[N: Node](root: N, replacements: Mapping[Node, Node]) -> N:
    return rewrite_graph(root, lambda node: [replacements[node]] if node in replacements else None)


def find_payloads(node: Node) -> list[Artifact]:
    return [artifact for artifact in find_nodes(Artifact, node) if artifact.role == "payload"]


def depends_only_on_libraries(node: Node) -> bool:
    """Return True if all transitive inputs of `node` are libraries of the toolchain."""
    if isinstance(node, Action):
        return all(map(depends_only_on_libraries, node.inputs))
    return isinstance(node, Artifact) and node.role == "library"
