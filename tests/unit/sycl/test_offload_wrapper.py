"""Deduplication of images and their partitioning into wrapper objects."""

import base64
import struct

from hypothesis import given
from hypothesis import strategies as st

from pruner.engine.graph import walk
from pruner.engine.graph.nodes import Action, InputArg, OutputArg, make_artifact
from pruner.formats.containers import file_table
from pruner.sycl.link import offload_wrapper
from pruner.sycl.nodes import FileTable, ImageList, Pipeline, SplitImage, WrapperObject


def encode_llvm_base64(content):
    text = base64.b64encode((content + bytes(-len(content) % 3))[::-1]).decode()[::-1]
    return text[: -(-len(content) * 4 // 3)]


def make_image(code, *kernels, image_scope=None):
    properties = ""
    if image_scope is not None:
        value = encode_llvm_base64(struct.pack("<QII", 64, 8, image_scope))
        properties = f"[SYCL/device globals]\nv=2|{value}\n"
    texts = (code, properties, "\n".join(kernels))
    return SplitImage(*(make_artifact(text.encode(), "", "image") for text in texts))


def partition_images(*wrappers, is_divisible=True):
    """Plan `wrappers`, as (target, images) pairs; return the code by wrapper and by action."""
    wrapper_objects, compiled_images = [], {}
    for index, (target, images) in enumerate(wrappers):
        pipeline = Pipeline(str(index), target, Action("split", ()), Action("finish", ()))
        compiled_images[pipeline] = images
        wrap_action = Action("wrap", (InputArg("", ImageList((pipeline,))), OutputArg("", ".bc")))
        wrapper_objects.append(
            WrapperObject(
                Action("compile", (InputArg("", wrap_action), OutputArg("", ".o"))), is_divisible
            )
        )
    return [
        [
            [row[0].read()[:1].decode() for row in walk.find_nodes(FileTable, action)[0].rows]
            for action in actions
        ]
        for actions in offload_wrapper.plan_wrapper_actions(wrapper_objects, compiled_images)
    ]


@given(st.binary(max_size=40))
def test_property_values_round_trip(content):
    text = f"[a]\nx=2|{encode_llvm_base64(content)}\nn=1|7\n[b]\ny=1|0\n"
    assert file_table.parse_property_sets(text.encode(), ["a"]) == {"a": {"x": content, "n": 7}}


def test_large_images_are_partitioned_in_order():
    images = [make_image(letter * 600_000, letter) for letter in "abcde"]
    assert partition_images(("spir64", images)) == [[["a", "b"], ["c", "d"], ["e"]]]
    assert partition_images(("spir64", images), is_divisible=False) == [[list("abcde")]]


def test_wrapper_object_holds_at_most_4096_images():
    (actions,) = partition_images(
        ("spir64", [make_image("a", str(index)) for index in range(5000)])
    )
    assert list(map(len, actions)) == [4096, 904]


def test_duplicate_is_dropped_across_wrappers_of_one_target():
    first, library = make_image("a", "k"), make_image("l")
    wrappers = [("spir64", [first, library, first]), ("spir64", [library]), ("gen", [first])]
    assert partition_images(*wrappers) == [[["a", "l"]], [], [["a"]]]


def test_duplicate_is_kept_if_observable_at_run_time():
    first, other_image = make_image("a", "k"), make_image("b", "k", "other")
    assert partition_images(("spir64", [first, other_image, first])) == [[["a", "b", "a"]]]
    assert partition_images(("spir64", [make_image("a", "k", image_scope=1)] * 2)) == [[["a", "a"]]]
    assert partition_images(("spir64", [make_image("a", "k", image_scope=0)] * 2)) == [[["a"]]]
