"""Compile header-free SYCL kernels, which is fast, into each distributed file format."""

GEN = "-fsycl-targets=spir64_gen"
DEPENDENCIES = "-fsycl-allow-device-image-dependencies"
DEVICE = "__attribute__((sycl_device))"
SUBMIT = "template <class N, class F> [[clang::sycl_kernel]] void submit(const F &f) { f(); }"


def compile_source(build_directory, stem, source, *flags):
    (build_directory / f"{stem}.cpp").write_text(f"{SUBMIT}\n{source}\n")
    build_directory.run("icpx", "-fsycl", "-fPIC", *flags, "-c", f"{stem}.cpp")
    return f"{stem}.o"


def compile_kernel(build_directory, stem, *flags, name="Shared", body="*p += 1", before=""):
    function = f"void {stem}(int *p) {{ submit<{name}>([=] {{ {body}; }}); }}"
    return compile_source(build_directory, stem, f"struct {name}; {before}\n{function}", *flags)


def link_shared_library(build_directory, out, *args):
    build_directory.link_with_stock("-shared", "-fPIC", *args, out=out)
    return out


def compile_spirv_module(build_directory):
    """Write `module.spv` and its symbol list `module.sym`; return the module's path."""
    compile_kernel(
        build_directory,
        "module",
        "-fsycl-device-only",
        "-fsycl-device-obj=spirv",
        "-o",
        "module.spv",
    )
    (build_directory / "module.sym").write_text("_ZTS6Shared\n")
    return build_directory / "module.spv"


def compile_with_ocloc(build_directory, device, *options):
    source = (
        build_directory / "module.spv"
        if (build_directory / "module.spv").exists()
        else compile_spirv_module(build_directory)
    )
    output = ["-output_no_suffix", "-output", "gpu.out"]
    build_directory.run(
        "ocloc", "-q", "-file", source, "-spirv_input", *output, "-device", device, *options
    )
    return build_directory / "gpu.out"


def compile_syclbin(build_directory, *flags):
    compile_kernel(build_directory, "k", *flags)
    build_directory.run(
        "icpx", "-fsyclbin", "--offload-new-driver", *flags, "k.cpp", "-o", "k.syclbin"
    )
    return build_directory / "k.syclbin"


def link_dll(build_directory, *options, out="k.dll"):
    """Link a Windows DLL with one image. Also write `host.obj` and the import library `k.lib`."""
    get_tool_path, windows_triple = build_directory.compiler.get_tool_path, "x86_64-pc-windows-msvc"
    compile_spirv_module(build_directory)
    (build_directory / "table").write_text("[Code|Symbols]\nmodule.spv|module.sym\n")
    wrapper_args = [f"-host={windows_triple}", "-kind=sycl", "-target=spir64", "-batch", "table"]
    build_directory.run(get_tool_path("clang-offload-wrapper"), *wrapper_args, "-o=wrapper.bc")
    (build_directory / "host.c").write_text(
        "void __sycl_register_lib(void *d) {} void __sycl_unregister_lib(void *d) {}\n"
        "int atexit(void (*f)(void)) { return 0; }\n"
        "__declspec(dllexport) int a_name_that_is_long(void) { return 0; }"
    )
    for source, output in (("wrapper.bc", "wrapper.obj"), ("host.c", "host.obj")):
        build_directory.run(
            get_tool_path("clang"), f"--target={windows_triple}", "-c", source, "-o", output
        )
    linker_args = [
        *(options or ["/dll", "/noentry"]),
        "/nodefaultlib",
        "/timestamp:0",
        f"/out:{out}",
    ]
    build_directory.run(get_tool_path("lld-link"), *linker_args, "wrapper.obj", "host.obj")
    return build_directory / out
