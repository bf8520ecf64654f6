"""A persistent worker that runs ocloc commands in one process through `oclocInvoke`.

The arguments are the path of ocloc's library, then other libraries to keep loaded. A request is a
frame on stdin with the marshaled arguments. The response is a frame on descriptor 3 with the exit
status and the peak memory in KiB. Of pruner, the worker imports only `framing`, to start quickly.
"""

import ctypes
import marshal
import os
import resource
import sys

RESPONSE_FD = 3


def main() -> None:
    # `python -I -S` leaves the package's parent directory off the module search path.
    sys.path.append(__file__.rsplit("/", 4)[0])
    from pruner.util import framing

    ocloc, *_libraries = (ctypes.CDLL(path, os.RTLD_LAZY) for path in sys.argv[1:])
    flush = ctypes.CDLL(None).fflush
    requests = open(sys.stdin.fileno(), "rb")  # noqa: SIM115
    while requests.peek():
        args = marshal.loads(framing.read_frame(requests))
        argv = (ctypes.c_char_p * len(args))(*args)
        no_files = (0, None, None, None)
        status = ocloc.oclocInvoke(len(args), argv, *no_files, *no_files, None, None, None, None)
        flush(None)
        peak_memory_kib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        os.write(RESPONSE_FD, framing.encode_frame(marshal.dumps((status, peak_memory_kib))))


if __name__ == "__main__":
    main()
