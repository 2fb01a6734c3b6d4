"""Sizes and settings as admins write them."""

import pytest

from tpv_oom.plugin.core.errors import InputError
from tpv_oom.plugin.core.settings import Settings, parse_settings
from tpv_oom.plugin.core.sizes import Ceiling, parse_ceiling


@pytest.mark.parametrize("written", [16, 16.0, "16", "16G", "16 GB", "16Gi", " 16gib ", "16384MB", "0.015625T"])
def test_a_size_in_any_usual_form(written):
    assert parse_ceiling(written) == Ceiling(16)


@pytest.mark.parametrize("written", [0, -1, "lots", "1,5TB", "101%", "nan", True, ""])
def test_a_bad_size_names_the_key_and_the_fix(written):
    with pytest.raises(InputError, match=r"^max_mem: .* Write "):
        parse_ceiling(written)


def test_settings_can_be_text_as_in_an_xml_job_config():
    written = {"workers": 4, "observe_only": "True", "max_attempts": "4", "learn": "bwa.*, star"}
    assert parse_settings(written) == Settings(observe_only=True, max_attempts=4, learn=("bwa.*", "star"))


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ({"observe": True}, "Did you mean observe_only"),
        ({"diagnose": "maybe"}, "Write true or false"),
        ({"max_attempts": 2.5}, "a whole number from 1 to 100"),
        ({"learn": ["("]}, "regular expressions"),
    ],
)
def test_a_bad_setting_names_the_fix(written, message):
    with pytest.raises(InputError, match=message):
        parse_settings(written)


@pytest.mark.parametrize(
    ("written", "patterns"),
    [("x{1,3}", ("x{1,3}",)), ("a[,b]c, (d,|e){2,}, f", ("a[,b]c", "(d,|e){2,}", "f")), (["a,b"], ("a,b",))],
)
def test_a_comma_within_a_pattern_does_not_split_it(written, patterns):
    assert parse_settings({"learn": written}).learn == patterns
