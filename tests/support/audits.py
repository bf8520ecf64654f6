"""Inputs and `pruner.api` queries that the audit and check tests share."""

from pruner import api
from tests.support.kernels import DEVICE

PTX = b".version 8.0\n.target sm_90a\n.visible .entry fill()\n{\nret;\n}\n"
POISON_FP64_OPTION = "-cl-poison-unsupported-fp64-kernels"
EXTERN_GLOBAL = f"""
struct [[__sycl_detail__::device_global]] [[__sycl_detail__::global_variable_allowed]] Global {{
  int *value;
}};
extern {DEVICE} Global counter;
"""


def scan_units(*paths, **options):
    """Return the units in `paths`, and assert that every file was readable."""
    inventory = api.scan(paths, **options)
    assert not inventory.problems
    return inventory.units


def check_paths(*paths, **policy):
    """Return the findings for `paths` under `policy`, and assert that every file was checked."""
    report = api.check(paths, api.Policy(**policy))
    assert not report.problems
    return report.findings


def list_problem_causes(*paths):
    return [problem.cause for problem in api.scan(paths).problems]


def list_members_with_kernels(path):
    return [unit.member for unit in scan_units(path) if unit.holding == "kernels"]


def list_targets(path):
    return [target for unit in scan_units(path) for code in unit.codes for target in code.targets]


def compile_shared_name_kernel(build_directory, number, *flags):
    """Compile a kernel named `SharedName` whose result is `number`, and return the object."""
    return build_directory.compile_sycl_object(
        "shared_name", f"-DNUMBER={number}", *flags, out=f"{number}.o"
    )


def link_and_run(build_directory, out, *args):
    """Link `args` and an empty `main.o` with the stock compiler; return the program's output."""
    (build_directory / "main.cpp").write_text("int elsewhere(int x) { return x; } int main() {}")
    build_directory.run("icpx", "-c", "main.cpp")
    build_directory.link_with_stock("main.o", *args, out=out)
    return build_directory.run_and_compare_with_lean(out)
