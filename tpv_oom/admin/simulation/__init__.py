"""Climb a job's ladder with no server: the handler's decision and mapping, on a job made of Galaxy's classes."""
