"""Plans and runs a SYCL link."""
