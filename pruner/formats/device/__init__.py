"""Device code: LLVM bitcode, SPIR-V, PTX and GPU binaries. `registry` has their common
interface."""
