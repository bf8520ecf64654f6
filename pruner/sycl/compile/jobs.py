"""Groups the driver's jobs by source, and decides which sources pruner can handle."""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from pruner.errors import FallbackError
from pruner.sycl.compile import cc1
from pruner.sycl.compile.cc1 import Argv

# With these a pass reads standard input, or has outputs that parallel passes would mix up.
_UNSUPPORTED_OPTION = re.compile(
    r"-(H|v|load|include-pch|split-dwarf-(file|output)|serialize-diagnostic-file|stack-usage-file"
    r"|(header-include|opt-record|coverage-(notes|data)|stats|diagnostic-log)-file(=.*)?"
    r"|f(time-(trace|report)|modules|module-|plugin|pass-plugin|proc-stat).*|.*opt-report.*"
    r"|dependency-dot|show-includes|-show-includes|save-temps.*|add-plugin|plugin)"
)
# With these the output depends on macros or on unused declarations, or device code is generated.
_SLOW_OPTION = re.compile(
    r"-(imacros|debug-info-macro|debug-info-kind=unused-types|femit-all-decls|gembed-source"
    r"|f(sanitize=|coverage-mapping|profile-instr|keep-|openmp-targets|ms-).*|ivfsoverlay"
    r"|remap-file|Wunused-macros|fdiagnostics-show-note-include-stack)"
)


class SourceJobs(NamedTuple):
    """The driver's jobs that turn one source into device bitcode and a host object."""

    setup: list[Argv]
    """icpx 2024's jobs that write the depfile, and append the footer's `#include` to the source."""
    device_passes: list[Argv]
    packager: Argv
    """The new offload driver's job that packs the bitcode for the host pass. It may be empty."""
    host_pass: Argv

    @property
    def source(self) -> str:
        return self.device_passes[0][-1]

    @property
    def header_path(self) -> str:
        return cc1.get_value(self.device_passes[0], cc1.HEADER_OUTPUT)

    @property
    def footer_path(self) -> str:
        return cc1.get_value(self.device_passes[0], cc1.FOOTER_OUTPUT)

    @property
    def depfile_job(self) -> Argv:
        """The job whose depfile stock keeps. It is empty if no depfile is requested."""
        return next((job for job in reversed(self.list_jobs()) if cc1.DEPFILE in job), ())

    def list_jobs(self) -> list[Argv]:
        return list(filter(None, [*self.setup, *self.device_passes, self.packager, self.host_pass]))

    @property
    def depfile_path(self) -> str:
        return cc1.get_value(self.depfile_job, cc1.DEPFILE)

    def redirect_depfile(self, path: str) -> SourceJobs:
        """Return these jobs with `path` in place of the depfile that they write, if any."""

        def redirect_job(job: Argv) -> Argv:
            return cc1.set_option(job, cc1.DEPFILE, path) if cc1.DEPFILE in job else job

        return self._replace(
            setup=list(map(redirect_job, self.setup)),
            device_passes=list(map(redirect_job, self.device_passes)),
            host_pass=redirect_job(self.host_pass),
        )

    def find_slow_option(self) -> str:
        """Return an option that rules out skipped passes and precompiled headers, if any."""
        args = [arg for job in (*self.device_passes, self.host_pass) for arg in job]
        return next(filter(_SLOW_OPTION.fullmatch, args), "")


def find_source_jobs(jobs: Sequence[Argv]) -> list[SourceJobs]:
    """Return the jobs of each SYCL source in `jobs`, or raise FallbackError."""
    headers = dict.fromkeys(cc1.get_value(job, cc1.HEADER_OUTPUT) for job in jobs)
    return [_collect_jobs(jobs, header) for header in headers if header]


def _collect_jobs(jobs: Sequence[Argv], header: str) -> SourceJobs:
    device_passes = [job for job in jobs if cc1.HEADER_OUTPUT + header in job]
    footer = cc1.get_value(device_passes[0], cc1.FOOTER_OUTPUT)
    header_readers = [job for job in jobs if header in job]
    setup = [job for job in header_readers if "-Eonly" in job]
    host_passes = [job for job in header_readers if job not in setup]
    setup += [job for job in jobs if f"--append={footer}" in job and "--use-include" in job]
    passes = [*device_passes, *host_passes]
    if len(host_passes) != 1 or not all(map(cc1.generates_code, passes)):
        raise FallbackError("unknown-job", "expected one host pass by clang -cc1")
    (host_pass,) = host_passes
    if footer not in host_pass and not any(f"--output={host_pass[-1]}" in job for job in setup):
        raise FallbackError("unknown-job", "the host pass does not include the footer")
    for option in filter(_UNSUPPORTED_OPTION.fullmatch, [arg for job in passes for arg in job]):
        raise FallbackError("unsupported-option", option)
    packager = _find_packager(jobs, host_pass, device_passes)
    source_jobs = SourceJobs(setup, device_passes, packager, host_pass)
    if not os.path.isfile(source_jobs.source) or device_passes[0][-2] != "c++":
        raise FallbackError("compiles-sources", f"{source_jobs.source} is not a C++ source file")
    depfile = source_jobs.depfile_path
    if depfile == "-" or (os.path.exists(depfile) and not os.path.isfile(depfile)):
        raise FallbackError("unsupported-option", f"the depfile {depfile} is not a regular file")
    return source_jobs


def _find_packager(jobs: Sequence[Argv], host_pass: Argv, device_passes: list[Argv]) -> Argv:
    embedded = cc1.get_values(host_pass, cc1.EMBEDDED_OBJECT)
    if not embedded:
        return ()
    packager = next((job for job in jobs if cc1.get_values(job, "-o") == embedded), [""])
    inputs = {re.sub(r"^file=|,triple=.*", "", arg) for arg in cc1.get_values(packager, "--image=")}
    if inputs != {cc1.get_value(job, "-o") for job in device_passes}:
        raise FallbackError("unknown-job", "the host pass embeds more than bitcode")
    return packager
