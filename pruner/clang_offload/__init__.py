"""The device links of upstream clang: OpenMP, CUDA and HIP. The real driver runs the link."""
