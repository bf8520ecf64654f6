"""Identical images are embedded once, unless the runtime can observe the difference."""

import pytest

from tests.support.build_directory import CPU_AOT, NO_RDC, PER_KERNEL, read_images


def count_images(path, kernel):
    return sum(any(kernel in name for name in image[1]) for image in read_images(path))


def compile_repeated_units(build_directory, numbers, *flags):
    """Return an object for each of `numbers`. Equal numbers cost only one compile."""
    return [
        build_directory.compile_sycl_object("repeated", f"-DNUMBER={n}", *flags, out=f"{index}.o")
        for index, n in enumerate(numbers)
    ]


@pytest.mark.parametrize(
    ("flags", "numbers"), [([], (21, 22)), ([CPU_AOT], (21, 21))], ids=["spir64", "cpu"]
)
def test_identical_images_with_device_global_are_embedded_once(build_directory, flags, numbers):
    units = compile_repeated_units(build_directory, numbers, *flags)
    program_output = build_directory.assert_same_as_stock(
        NO_RDC, PER_KERNEL, *flags, *build_directory.compile_host_units(), *units
    )
    assert program_output.endswith("scale: 4\nadd: 2\ntotal: 2\nscale: 4\nadd: 4\ntotal: 4\n")
    for kernel in ("Scale", "Add"):
        assert (
            count_images(build_directory / "stock", kernel),
            count_images(build_directory / "pruned", kernel),
        ) == (2, 1)


def test_images_with_image_scope_variables_are_all_kept(build_directory):
    units = compile_repeated_units(build_directory, (21, 21), "-DIMAGE_SCOPE")
    args = [NO_RDC, PER_KERNEL, *build_directory.compile_host_units(), *units]
    build_directory.assert_same_as_stock(*args, run=False)
    assert build_directory.run_and_compare_with_lean() == build_directory.run_program("stock")
    assert (
        count_images(build_directory / "pruned", "Scale"),
        count_images(build_directory / "pruned", "Add"),
    ) == (1, 2)


def test_identical_aot_objects_are_linked_once(build_directory):
    flags = [CPU_AOT, NO_RDC]
    units = [
        build_directory.compile_sycl_object(
            "bare", "-DNUMBER=1", *flags, f"-DOTHER={n}", out=f"{n}.o"
        )
        for n in (1, 2)
    ]
    build_directory.assert_same_as_stock(
        *flags,
        "-shared",
        "-Wl,-z,muldefs",
        build_directory.compile_host_object("plain"),
        *units,
        run=False,
    )
    assert (
        count_images(build_directory / "stock", "Bare"),
        count_images(build_directory / "pruned", "Bare"),
    ) == (2, 1)
