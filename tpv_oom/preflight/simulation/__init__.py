"""Climb a job's ladder with no server: production's decision and mapping, on TPV's stand-ins for Galaxy."""
