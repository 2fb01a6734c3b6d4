"""What job_conf.yml names: `load: galaxy_plugins.tpv_oom:ResubmitHandler`."""

from tpv_oom.handler.runner import ResubmitHandler

__all__ = ["ResubmitHandler"]
