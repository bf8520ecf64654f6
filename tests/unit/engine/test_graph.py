"""Nodes are immutable, and each field of each node type is part of its inputs and its key."""

import collections.abc
import types
import typing

import pytest

from pruner.cache.storage import Cache
from pruner.config import Settings
from pruner.engine.graph import walk
from pruner.engine.graph.nodes import Action, Artifact, InputArg, Node, make_artifact
from pruner.engine.keys import KeyCalculator
from pruner.sycl.link import passes  # noqa: F401  (it imports every module that defines a node)
from pruner.sycl.nodes import IMAGE_PLACEHOLDER, HostCommand, Pipeline
from tests.support.mock_tools import create_mock_tool

# A field belongs here only if it cannot affect a tool's output.
NOT_IN_KEY = {
    "Artifact": {"source", "unit", "kernels"},
    "PayloadArchive": {"unit"},
    "Pipeline": {"name"},
}


def list_subclasses(node_type):
    return [
        node_type
        for child in node_type.__subclasses__()
        for node_type in (child, *list_subclasses(child))
    ]


for_each_node_type = pytest.mark.parametrize(
    "node_type", list_subclasses(Node), ids=lambda node_type: node_type.__name__
)


def make_example(hint, variant):
    """Return one of two distinct values of the type `hint`. `variant` is 0 or 1."""
    origin, parameters = typing.get_origin(hint), typing.get_args(hint)
    if origin is typing.Literal:
        return parameters[variant]
    if origin in (types.UnionType, typing.Union):
        return make_example(InputArg if InputArg in parameters else parameters[0], variant)
    if origin in (tuple, collections.abc.Sequence, frozenset):
        return (make_example(parameters[0], variant),)
    if hint in (bool, int, float):
        return hint(variant)
    if hint in (str, bytes):
        return "ab"[variant] if hint is str else bytes([variant])
    if hint in (Node, Artifact):
        return make_artifact(bytes([variant]), ".bc", "payload")
    if hint is HostCommand:
        return HostCommand((make_example(InputArg, variant),), (), "other")
    if hint is InputArg:
        return InputArg("", make_example(Artifact, variant))
    return hint(**make_fields(hint, variant))


def make_fields(node_type, variant):
    hints = typing.get_type_hints(node_type)
    fields = {name: make_example(hints[name], variant) for name in node_type.__match_args__}
    if node_type is Action:
        fields["tool"] = create_mock_tool(f"bin/{('llvm-spirv', 'llc')[variant]}")
    return fields


@for_each_node_type
def test_key_covers_every_field_that_is_not_excluded(node_type):
    def compute_key(fields):
        return KeyCalculator(Cache(Settings(cache=False))).compute_key(node_type(**fields))

    first, second = make_fields(node_type, 0), make_fields(node_type, 1)
    assert not compute_key(first).uncacheable_reason
    ignored_fields = {
        name for name in first if compute_key(first | {name: second[name]}) == compute_key(first)
    }
    assert ignored_fields == NOT_IN_KEY.get(node_type.__name__, set())


def test_key_covers_field_of_action_subclass():
    class Extended(Action):
        level: int

    keys, program = KeyCalculator(Cache(Settings(cache=False))), create_mock_tool()
    assert keys.compute_key(Extended(program, (), 1)) != keys.compute_key(Extended(program, (), 2))


@for_each_node_type
def test_substitution_replaces_inputs_in_every_field(node_type):
    node, old, new = (
        node_type(**make_fields(node_type, 0)),
        make_example(Artifact, 0),
        make_example(Artifact, 1),
    )
    rewritten = walk.substitute_nodes(node, {old: new})
    assert type(rewritten) is node_type and old not in walk.find_nodes(Artifact, *rewritten.inputs)
    assert (new in walk.find_nodes(Artifact, *rewritten.inputs)) == (
        node_type is not Artifact and "Artifact" in repr(node)
    )


def test_input_maps_to_any_number_of_arguments():
    action = Action("tool", ("-a", InputArg("-i=", IMAGE_PLACEHOLDER), "-b"))
    artifact = make_example(Artifact, 0)
    assert action.map_inputs(lambda _: []).args == ("-a", "-b")
    assert action.map_inputs(lambda _: ["-x", artifact]).args == (
        "-a",
        "-x",
        InputArg("-i=", artifact),
        "-b",
    )


@pytest.mark.parametrize(
    ("args", "kwargs"),
    [
        (("tool",), {}),
        (("tool", (), "extra"), {}),
        (("tool", ()), {"arg": ()}),
        (("tool",), {"arg": ()}),
        (("tool", ()), {"tool": "again"}),
    ],
)
def test_missing_extra_and_misspelled_fields_are_rejected(args, kwargs):
    with pytest.raises(TypeError, match="Action takes the fields tool, args"):
        Action(*args, **kwargs)


def test_nodes_are_immutable():
    action = Action("tool", ())
    for change in (lambda: setattr(action, "tool", "x"), lambda: delattr(action, "tool")):
        with pytest.raises(AttributeError, match=r"cannot change Action\.tool"):
            change()
    with pytest.raises(TypeError):
        Pipeline("", "", action, action).replace(backend=action)
