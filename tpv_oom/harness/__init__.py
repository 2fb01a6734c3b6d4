"""A throwaway Galaxy on which to try rules. docs/testing-rules.md is the manual."""

from tpv_oom.harness.galaxy import Galaxy
from tpv_oom.harness.jobs import Attempt, Job
from tpv_oom.harness.process import HarnessError

__all__ = ["Attempt", "Galaxy", "HarnessError", "Job"]
