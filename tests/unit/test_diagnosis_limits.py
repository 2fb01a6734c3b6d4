"""Patterns and signs files that would take all memory are refused, by a process whose memory and CPU are capped."""

import json
import re
import subprocess
import sys

import pytest

from tpv_oom.plugin.diagnosis.signs import BUNDLED_TABLE, compile_site_pattern, load_signs

CAPPED = """
import json, resource, sys
from tpv_oom.plugin.core.errors import InputError
from tpv_oom.plugin.diagnosis.signs import compile_site_pattern
from tpv_oom.plugin.diagnosis.signs import load_signs
resource.setrlimit(resource.RLIMIT_AS, (300 * 2**20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))

def refusal(function, argument):
    try:
        function(argument)
    except InputError as error:
        return str(error)
    return "accepted"

patterns, files = json.load(sys.stdin)
json.dump({
    **{name: refusal(compile_site_pattern, pattern) for name, pattern in patterns.items()},
    **{name: refusal(load_signs, [path]) for name, path in files.items()},
}, sys.stdout)
"""
PATTERNS = {
    "counts within counts": ("((a{1000}){1000}){1000}", "50,000 parts"),
    "one count": ("a{4000000000}", "50,000 parts"),
    "open and lazy counts": ("(?:(?:a{1000,}?){1000,2000}+){1000,}", "50,000 parts"),
    "small counts, deep": ("(" * 30 + "a" + "){2}" * 30, "50,000 parts"),
    "plus signs, deep": ("(" * 40 + "a" + ")+" * 40, "50,000 parts"),
    "empty groups": ("x(((){1000}){1000}){1000}", "50,000 parts"),
    "in a look-ahead": ("x(?=(?:b|(a{1000}){1000}){1000})", "50,000 parts"),
    "in a condition": ("(x)(?(1)y|((a{1000}){1000}){1000})", "50,000 parts"),
    "spaced out": ("(?x)( ( a {1 000} ) #)\n {1 000} ) {1 000}", "50,000 parts"),
    "among false brackets": (r"((a{1000}[)]\)(?#()){1000}){1000}", "50,000 parts"),
    "comments in counts": ("(?x)((a{1#,\n000}){1#}\n000})#\n{1#\n000}", "50,000 parts"),
    "a count of many digits": ("a{" + "9" * 9000 + "}", "50,000 parts"),
    "a large set": (f"[{''.join(map(chr, range(256, 8256, 2)))}]{{40000}}", "50,000 parts"),
    "folded sets": (r"(?V1)[\x00-\U0010ffff]{40000}", "50,000 parts"),
    "long": ("a|" * 10**6 + "a", "10,000 characters"),
    "deep groups": ("(" * 4000 + "a" + ")" * 4000, "limit on nesting"),
}
BOMB = "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(20))
FILES = {
    "a huge pattern": ("Ours:\n  memory: ['((a{1000}){1000}){1000}']", "line 2: .* 50,000 parts"),
    "many large patterns": (
        "Ours:\n  memory:\n" + "".join(f"  - x{n}a{{9000}}\n" for n in range(999)),
        "100,000 parts",
    ),
    "many patterns by alias": (f"A: &a {{memory: [{'x, ' * 300}]}}\n" + "B: *a\n" * 300, "2,000 patterns"),
    "large": ("# padding\n" * 10**5, "256 KiB"),
    "deep": ("Ours: " + "[" * 10**5, ":1: .* 40 deep"),
    "aliases of aliases": ("a0: &a0 [x]\n" + BOMB, "400,000 values"),
}


@pytest.fixture(scope="module")
def refusals(tmp_path_factory):
    files = {"endless": "/dev/zero"}
    for name, (text, _) in FILES.items():
        path = tmp_path_factory.mktemp("signs") / "signs.yml"
        path.write_text(text, encoding="utf-16" if name == "deep" else "utf-8")
        files[name] = str(path)
    cases = json.dumps([{name: pattern for name, (pattern, _) in PATTERNS.items()}, files])
    return json.loads(subprocess.check_output([sys.executable, "-c", CAPPED], input=cases, text=True))


@pytest.mark.parametrize("name", PATTERNS)
def test_a_memory_regex_past_a_limit_is_refused_briefly(refusals, name):
    assert re.match(f"memory_regex: .*{PATTERNS[name][1]}", refusals[name])
    assert len(refusals[name]) < 250


@pytest.mark.parametrize("name", FILES)
def test_a_signs_file_past_a_limit_is_refused(refusals, name):
    assert re.search(rf"signs\.yml.*{FILES[name][1]}", refusals[name])


def test_an_endless_signs_file_is_not_read_to_its_end(refusals):
    assert "256 KiB" in refusals["endless"]


@pytest.mark.parametrize(
    ("pattern", "text"),
    [
        (r"(\d{1,3}\.){3}\d{1,3} \d{4}(-\d{2}){2} full", "10.0.0.1 2025-01-02 full"),
        (r"\d{4}-\d{2}-\d{2} \d{2}:\d{2}:\d{2}\.\d{6} (\w+ )+full", "2025-01-02 03:04:05.000006 table is full"),
        ("table.{0,1000000}full", "table is full"),
        ("[ACGT]{1000}", "ACGT" * 250),
        (r"(?V1)\p{L}+ (?:full){e<=1}", "größe fall"),
    ],
)
def test_ordinary_counts_still_work(pattern, text):
    assert compile_site_pattern(pattern).spans(text)[0][0] == 0


def test_a_site_can_start_from_a_copy_of_the_bundled_table():
    signs = load_signs([BUNDLED_TABLE])
    assert [len(patterns) for patterns in signs.site.values()] == [len(patterns) for patterns in signs.bundled.values()]
