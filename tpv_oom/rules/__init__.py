"""What `rules_module: tpv_oom.rules` names. Galaxy scans this package for every job, so it holds one module."""

from tpv_oom.rules.gateway import map_tool_to_destination

__all__ = ["map_tool_to_destination"]
