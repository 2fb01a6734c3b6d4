"""What job_conf.yml names: `load: galaxy_plugins.tpv_oom:ResubmitHandler`."""

from tpv_oom.plugin.resubmit_handler import ResubmitHandler

__all__ = ["ResubmitHandler"]
