"""The import graph of the package. Lazy imports and imports for type checking count too."""

import ast
import graphlib
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

from pruner.toolchain import tools

ROOT = Path(__file__).parents[2]
# A package may import only itself and lower layers.
LAYERS = [
    {"__main__"},
    {"cli"},
    {"api"},
    {"sycl", "clang_offload", "audit"},
    {"engine"},
    {"toolchain"},
    {"payloads", "cache"},
    {"config", "targets", "invocation"},
    {"formats"},
    {"util", "errors"},
]
DEPTHS = {package: depth for depth, packages in enumerate(LAYERS) for package in packages}
MODULE_PATHS = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.glob("pruner/**/*.py")
}


@cache
def find_imports(module):
    """Return the modules of pruner that `module` imports."""
    names = []
    for node in ast.walk(ast.parse(MODULE_PATHS[module].read_text())):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            names += [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
    modules = {name if name in MODULE_PATHS else name.rpartition(".")[0] for name in names}
    return (modules & MODULE_PATHS.keys()) - {"pruner"}


def test_packages_import_only_lower_layers():
    violations = []
    for module in MODULE_PATHS.keys() - {"pruner"}:
        package = module.split(".")[1]
        assert package in DEPTHS, f"{package} is in no layer"
        for imported in find_imports(module):
            imported_package = imported.split(".")[1]
            if imported_package != package and DEPTHS[imported_package] <= DEPTHS[package]:
                violations.append(f"{module} imports {imported}")
    assert not violations


def test_imports_have_no_cycle():
    # The entry point imports the commands lazily, and they import its constants.
    imports = {module: find_imports(module) - {"pruner.cli"} for module in MODULE_PATHS}
    assert set(graphlib.TopologicalSorter(imports).static_order()) == MODULE_PATHS.keys()


def test_engine_names_no_sycl_module_or_tool():
    constants = [name for name, value in vars(tools).items() if value in list(tools.TOOLS)]
    assert "OCLOC" in constants
    pattern = rf"(?i:sycl[._-]\w|ocloc|opencl.aot|llvm-link)|tools\.({'|'.join(constants)})\b"
    paths = list(ROOT.glob("pruner/engine/**/*.py"))
    assert paths and not [path for path in paths if re.search(pattern, path.read_text())]


def test_scheduler_imports_no_keys_or_remote_executor():
    code = "import sys, pruner.engine.scheduler; print(*sys.modules)"
    stdout = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert "pruner.engine.executors.local" in stdout
    assert not re.findall(r"engine\.keys|slurm|sycl", stdout)


def test_architecture_document_names_every_package():
    text = (ROOT / "docs/architecture.md").read_text()
    directories = [path.parent for path in ROOT.glob("pruner/*/**/__init__.py")]
    names = [f"`{directory.relative_to(ROOT / 'pruner')}/`" for directory in directories]
    assert not [name for name in names if name not in text]
