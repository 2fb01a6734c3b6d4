"""Moved to jobs.py."""

from tpv_oom.learning.jobs import weigh as weigh
