"""Keep the numbers in a retry's command lines in the form that worked: `-Xmx7.5G` starts no Java."""

from __future__ import annotations

import math
import re

from tpv_oom.core.sizes import denoised

_NUMBER = re.compile(r"(\d+(?:\.\d+)?)")


def has_new_fraction(text: str, first: str) -> bool:
    """Return whether a number that is whole in `first` has a decimal point in `text`. Both come from one template."""
    parts, first_parts = _NUMBER.split(text), _NUMBER.split(first)
    pairs = zip(parts[1::2], first_parts[1::2], strict=False)
    return parts[::2] == first_parts[::2] and any("." in now and "." not in before for now, before in pairs)


def written_like(text: str, first: str) -> str:
    """Return `text` with each changed number rounded up if it is whole in `first`, and rid of float noise if not."""
    parts, first_parts = _NUMBER.split(text), _NUMBER.split(first)
    if parts[::2] != first_parts[::2]:
        return text
    for index in range(1, len(parts), 2):
        if "." in parts[index] and parts[index] != first_parts[index]:
            number = denoised(float(parts[index]))
            if "." not in first_parts[index]:
                parts[index] = str(math.ceil(number))
            elif number != float(parts[index]):
                parts[index] = str(float(number))
    return "".join(parts)
