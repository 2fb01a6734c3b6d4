"""The config files that the README prints."""

import re
from pathlib import Path

README = (Path(__file__).parents[2] / "README.md").read_text()


def write_snippets(folder):
    """Each YAML block goes to the file that its first line names."""
    paths = {}
    for text, name in re.findall(r"```yaml\n(# ([\w.]+\.yml).*?)```", README, re.DOTALL):
        paths[name] = folder / name
        paths[name].write_text(text)
    return paths
