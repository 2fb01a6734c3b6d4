"""The former place of `read_setup`."""

from tpv_oom.preflight.simulation.offline_site import read_setup

__all__ = ["read_setup"]
