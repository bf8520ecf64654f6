"""The files that a linker reads and writes: objects, archives, programs and linker scripts."""
