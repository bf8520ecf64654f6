"""The new offload driver (`--offload-new-driver`), which delegates to `clang-linker-wrapper`."""

from collections.abc import Sequence

from pruner.engine.context import Context
from pruner.formats.region import map_file
from pruner.sycl.drivers.linker_wrapper_graph import build_driver_graph
from pruner.sycl.drivers.linker_wrapper_query import query_linker_wrapper_jobs
from pruner.sycl.drivers.model import DriverGraph, OffloadDriver
from pruner.sycl.link.inputs.candidates import collect_candidate_payloads
from pruner.sycl.link.inputs.model import InputFile, LinkInputs
from pruner.toolchain.job_list import JobList

_REGISTER_SYMBOL_PREFIX = b"__sycl_registerlib_"


class NewDriver(OffloadDriver):
    input_forms = ("offload binary",)
    needs_compiled_sources = True
    lists_implicit_inputs = False
    matches_targets_independently = True

    def get_linker_command(self, job_list: JobList) -> list[str]:
        return job_list.linker_wrapper_command

    def build_graph(
        self, job_list: JobList, inputs: LinkInputs, context: Context
    ) -> tuple[DriverGraph, LinkInputs]:
        candidates = collect_candidate_payloads(inputs.files)
        jobs = query_linker_wrapper_jobs(job_list.linker_wrapper_command, candidates, context)
        graph = build_driver_graph(job_list, jobs, _has_register_symbols(inputs.files))
        return graph, inputs._replace(candidates=candidates)


def _has_register_symbols(files: Sequence[InputFile]) -> bool:
    """Return True if `files` refer to symbols that the wrapper object must define.

    Either all objects of one compiler do or none, so one object is enough to search.
    """
    fat_files = [file for file in files if file.device_inputs]
    searched = [file for file in fat_files if not file.is_archive][:1] or fat_files
    return any(map_file(file.path).find(_REGISTER_SYMBOL_PREFIX) >= 0 for file in searched)
