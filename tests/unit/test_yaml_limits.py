import pytest

from tpv_oom.core.errors import InputError
from tpv_oom.core.yaml_limits import MAX_BYTES, MAX_DEPTH, MAX_VALUES, require_within_limits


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
    "deep by aliases": (chain(50, "[@]"), r"x\.yml:40: .* 40 deep"),
    "an alias in itself": ("a: &a [b, *a]", "holds itself"),
    "aliases of aliases": (chain(30, "[@, @, @, @, @, @, @, @, @, @]"), r"x\.yml:6: .* 200,000 values"),
    "merges of merges": (chain(12, "{<<: [@, @, @, @, @, @]}"), "200,000 values"),
    "aliases as keys": (chain(30, "{? @ : 1, ? @ : 2}"), "200,000 values"),
    "many values": ("[" + "a," * MAX_VALUES + "]", "200,000 values"),
    "in a later document": ("a: 1\n---\n" + "[" * 100, r"x\.yml:3: "),
}
ACCEPTED = {
    "empty": "",
    "at the depth limit": "[" * MAX_DEPTH + "a" + "]" * MAX_DEPTH,
    "keys are not values": "a: b\n" * (MAX_VALUES // 2 + 1),
    "ordinary aliases": chain(5, "{<<: @, b: [@]}"),
    "brackets in text": f"a: '{'[' * 1000}'",
    "a syntax error is the caller's": "a: [\n\tb: *missing \0",
}


@pytest.mark.parametrize("name", REFUSED)
def test_yaml_past_a_limit_is_refused_with_the_place_and_the_limit(name):
    text, message = REFUSED[name]
    with pytest.raises(InputError, match=message):
        require_within_limits(text.encode(), "x.yml")


@pytest.mark.parametrize("name", ACCEPTED)
def test_yaml_within_the_limits_passes(name):
    assert require_within_limits(ACCEPTED[name].encode(), "x.yml") is None
