"""Tables of each vendor's GPUs: names, families and binary compatibility.

`target_names` dispatches to the vendor modules. Each implements three functions of an
architecture, such as `dg2`, `gfx90a` or `sm_120f`:

- `get_member_devices`: the devices that the name denotes, several for a family;
- `get_compatible_devices`: those devices, and any others that load the same code;
- `get_sub_group_sizes`: the sub-group sizes that a device supports.
"""
