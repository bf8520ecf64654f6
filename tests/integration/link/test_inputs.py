"""Kernels are linked for every way of naming an input."""

import shutil

from tests.support.build_directory import (
    NO_RDC,
    NO_WHOLE_ARCHIVE,
    RDC_ON_CURRENT,
    RDC_ON_OLDER,
    WHOLE_ARCHIVE,
    assert_same_images,
    parametrize_by_compiler,
    read_kernel_images,
)


def link_stock_with_archive(build_directory):
    """Create `lib/libk.a` with kernels, and link `stock` against that path."""
    (build_directory / "lib").mkdir()
    build_directory.create_archive("lib/libk.a", build_directory.compile_sycl_object("basic"))
    build_directory.link_with_stock(
        NO_RDC, *build_directory.compile_host_units(), WHOLE_ARCHIVE, "lib/libk.a", NO_WHOLE_ARCHIVE
    )


def test_archive_is_found_by_every_linker_syntax(build_directory):
    link_stock_with_archive(build_directory)
    units = build_directory.compile_host_units()
    shutil.copy(build_directory / "lib/libk.a", build_directory / "renamed")
    (build_directory / "inner.rsp").write_text("-L lib -lk")
    (build_directory / "outer.rsp").write_text("@inner.rsp")
    for library_args, env in [
        (["-Llib", "-lk"], {}),
        (["-lk", "-L", "lib"], {}),
        (["-Llib", "-l:libk.a"], {}),
        (["-Wl,-Llib", "-lk"], {}),
        (["-Wl,--library-path=lib,--library=k"], {}),
        (["-Llib", "-Wl,-l,k"], {}),
        (["-lk"], {"LIBRARY_PATH": str(build_directory / "lib")}),
        (["-Wl,lib/libk.a"], {}),
        (["-Xlinker", "lib/libk.a"], {}),
        (["renamed"], {}),
        (["@outer.rsp"], {}),
        (["-Wl,@outer.rsp"], {}),
    ]:
        build_directory.link_with_pruner(
            NO_RDC, *units, WHOLE_ARCHIVE, *library_args, NO_WHOLE_ARCHIVE, env=env
        )
        assert read_kernel_images(build_directory / "pruned") == read_kernel_images(
            build_directory / "stock"
        ), library_args
    assert build_directory.run_and_compare_with_lean() == build_directory.run_program("stock")


def test_archive_in_linker_only_search_path_keeps_kernels(build_directory):
    link_stock_with_archive(build_directory)
    args = [
        *build_directory.compile_host_units(),
        WHOLE_ARCHIVE,
        "-Wl,-Llib",
        "-lk",
        NO_WHOLE_ARCHIVE,
    ]
    build_directory.link_with_stock(*args)
    build_directory.link_with_pruner(*args)
    assert (
        not read_kernel_images(build_directory / "stock")
        and "sine: 909" in build_directory.run_and_compare_with_lean()
    )


def test_shared_library_precedes_archive_unless_static(build_directory):
    link_stock_with_archive(build_directory)
    build_directory.run(
        "icpx", "-shared", build_directory.compile_host_object("plain"), "-o", "lib/libk.so"
    )
    args = [NO_RDC, *build_directory.compile_host_units(), "-Llib", WHOLE_ARCHIVE]
    build_directory.link_with_pruner(*args, "-lk", NO_WHOLE_ARCHIVE)
    assert not read_kernel_images(build_directory / "pruned")
    build_directory.link_with_pruner(
        *args, "-Wl,-Bstatic", "-lk", "-Wl,-Bdynamic", NO_WHOLE_ARCHIVE
    )
    assert_same_images(build_directory / "stock", build_directory / "pruned")


@parametrize_by_compiler(
    "is_directory_in_config",
    current={"in config": True, "on command line": False},
    older={"in config": True},
)
def test_inputs_in_driver_config_file_are_linked(each_build_directory, is_directory_in_config):
    build_directory = each_build_directory
    link_stock_with_archive(build_directory)
    with open(build_directory.env["ICPXCFG"]) as file:
        default_config = file.read()
    (build_directory / "custom.cfg").write_text(
        f"{default_config}\n# kernels\n-fsycl {NO_RDC}\n{'-Llib' * is_directory_in_config} -lk\n"
    )
    command_line_args = [] if is_directory_in_config else ["-Llib"]
    env = {"ICPXCFG": str(build_directory / "custom.cfg")}
    build_directory.run_pruner(
        "icpx", *command_line_args, *build_directory.compile_host_units(), "-o", "pruned", env=env
    )
    assert_same_images(build_directory / "stock", build_directory / "pruned")


@RDC_ON_CURRENT
def test_thin_archives_and_duplicate_member_names(each_build_directory, mode):
    build_directory = each_build_directory
    for directory, name in (("a", "basic"), ("b", "library")):
        (build_directory / directory).mkdir()
        build_directory.compile_sycl_object(name, out=f"{directory}/k.o")
    build_directory.create_archive("same.a", "a/k.o", "b/k.o", options="qcs")
    program_output = build_directory.assert_same_as_stock(
        *mode, *build_directory.compile_host_units(), WHOLE_ARCHIVE, "same.a", NO_WHOLE_ARCHIVE
    )
    assert "sine" in program_output and "math" in program_output
    build_directory.create_archive("a/thin.a", "a/k.o", "b/k.o", options="rcsT")
    build_directory.link_with_pruner(
        *mode, *build_directory.compile_host_units(), WHOLE_ARCHIVE, "a/thin.a", NO_WHOLE_ARCHIVE
    )
    assert_same_images(build_directory / "stock", build_directory / "pruned")


def test_archive_group_matches_stock(build_directory):
    main, plain, queue = build_directory.compile_host_units()
    group = [
        build_directory.create_archive("libq.a", queue, plain),
        build_directory.create_archive("libp.a", build_directory.compile_sycl_object("provider")),
    ]
    args = [
        main,
        build_directory.compile_sycl_object("consumer"),
        "-Wl,--start-group",
        *group,
        "-Wl,--end-group",
    ]
    assert "external: 7" in build_directory.assert_same_as_stock(*args)


def test_paths_with_spaces_accents_and_shell_characters(build_directory):
    (build_directory / "dossier été").mkdir()
    names = [f"dossier été/{name}" for name in ("a b.o", "$(x);'é'.o", "c#d.o", "noyau.o")]
    for old, new in zip(build_directory.compile_program(), names, strict=True):
        (build_directory / old).rename(build_directory / new)
    (build_directory / "list.rsp").write_bytes(
        "".join(f'"{n}"\r\n' for n in names).encode("utf-8-sig")
    )
    (build_directory.root / "tmp é").mkdir()
    build_directory.link_with_stock(NO_RDC, *names)
    build_directory.link_with_pruner(
        NO_RDC, "@list.rsp", out="le programme", env={"TMPDIR": str(build_directory.root / "tmp é")}
    )
    assert_same_images(build_directory / "stock", build_directory / "le programme")
    assert build_directory.run_and_compare_with_lean("le programme") == build_directory.run_program(
        "stock"
    )


@RDC_ON_OLDER
def test_partially_linked_objects(each_build_directory, mode):
    build_directory = each_build_directory
    main, plain, queue, basic = build_directory.compile_program()
    objects = [queue, basic, build_directory.compile_sycl_object("library")]
    build_directory.run("ld", "-r", *objects, "-o", "joined.o")
    build_directory.link_with_stock(*mode, main, plain, *objects)
    build_directory.link_with_pruner(*mode, main, plain, "joined.o")
    assert_same_images(build_directory / "stock", build_directory / "pruned")
    assert build_directory.run_and_compare_with_lean() == build_directory.run_program("stock")


@parametrize_by_compiler("linker", current={"bfd": "bfd", "lld": "lld"}, older={"lld": "lld"})
def test_depfile_names_real_inputs(each_build_directory, linker):
    build_directory = each_build_directory
    units = [
        *build_directory.compile_host_units(),
        build_directory.compile_sycl_object("basic", "-flto"),
    ]
    flags = [NO_RDC, "-flto", f"-fuse-ld={linker}", "-Wl,--dependency-file=app.d"]
    build_directory.link_with_pruner(*flags, *units)
    assert set(units) <= set((build_directory / "app.d").read_text().split())
    (build_directory / "Makefile").write_text("pruned:\n\tfalse\ninclude app.d\n")
    build_directory.run("make", "--question", "pruned")
