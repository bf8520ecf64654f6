"""One implementation of `registry.DeviceCode` for each device format.

A link loads the readers of bitcode, SPIR-V and PTX. Those import the analyses that only an audit
uses inside their methods.
"""
