"""The former place of `OfflineApp`."""

from tpv_oom.preflight.simulation.stand_ins import OfflineApp

__all__ = ["OfflineApp"]
