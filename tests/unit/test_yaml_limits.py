import subprocess
import sys

import pytest

from tpv_oom.plugin.config_files import MAX_BYTES, MAX_DEPTH, MAX_VALUES, FileKind, read_config_file
from tpv_oom.plugin.core.errors import InputError


def chain(levels, template):
    return "a0: &a0 {k: v}\n" + "".join(
        f"a{n + 1}: &a{n + 1} {template.replace('@', f'*a{n}')}\n" for n in range(levels)
    )


REFUSED = {
    "large": ("#" + "é" * (MAX_BYTES // 2), r"x\.yml: .* 2 MB"),
    "deep lists": ("a: 1\nb: " + "[" * 10**6, r"x\.yml:2: .* 40 deep"),
    "deep mappings": ("{a: " * 10**5, r"x\.yml:1: .* 40 deep"),
    "deep blocks": ("- " * 10**5 + "a", "40 deep"),
    "deep keys": ("? " * 10**5 + "a", "40 deep"),
    "deep by aliases": (chain(50, "[@]"), "40 deep"),
    "an alias in itself": ("a: &a [b, *a]", "holds itself"),
    "aliases of aliases": (chain(30, "[@, @, @, @, @, @, @, @, @, @]"), r"x\.yml:7: .* 400,000 values"),
    "merges of merges": (chain(12, "{<<: [@, @, @, @, @, @]}"), "400,000 values"),
    "aliases as keys": (chain(30, "{? @ : 1, ? @ : 2}"), "400,000 values"),
    "many values": ("[" + "a," * MAX_VALUES + "]", "400,000 values"),
    "aliases of a long text": (f"a: &a {'x' * 10**6}\nb: [{'*a,' * 10**4}]", "400,000 values"),
    "in a later document": ("a: 1\n---\n" + "[" * 100, r"x\.yml:3: "),
}
ACCEPTED = {
    "at the depth limit": "{a: " * MAX_DEPTH + "a" + "}" * MAX_DEPTH,
    "ordinary aliases": chain(5, "{<<: @, b: [@]}"),
    "brackets in text": f"a: '{'[' * 1000}'",
}


@pytest.fixture(params=[FileKind.TPV, FileKind.GALAXY_YAML])
def read(request, tmp_path):
    def read_text(text):
        (tmp_path / "x.yml").write_text(text)
        return read_config_file(str(tmp_path / "x.yml"), request.param).top.value

    return read_text


@pytest.mark.parametrize("name", REFUSED)
def test_yaml_past_a_limit_is_refused_with_the_place_and_the_limit(read, name):
    text, message = REFUSED[name]
    with pytest.raises(InputError, match=message):
        read(text)


@pytest.mark.parametrize("name", ACCEPTED)
def test_yaml_within_the_limits_is_read(read, name):
    assert read(ACCEPTED[name])


def test_a_bomb_is_refused_under_a_memory_cap(tmp_path):
    (tmp_path / "x.yml").write_text(REFUSED["aliases of aliases"][0])
    command = ["sh", "-c", 'ulimit -v 300000; exec "$@"', "sh", sys.executable, "-m", "tpv_oom", "check", "x.yml"]
    assert "400,000 values" in subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr
