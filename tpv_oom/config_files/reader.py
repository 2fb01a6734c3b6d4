"""The former name of `config_file`."""

from tpv_oom.config_files.config_file import ConfigFile, FileKind, read_config_file, read_nodes

__all__ = ["ConfigFile", "FileKind", "read_config_file", "read_nodes"]
