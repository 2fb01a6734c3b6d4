from importlib.metadata import requires

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name


def needs(distribution):
    listed = map(Requirement, requires(distribution) or ())
    return [each for each in listed if not each.marker or each.marker.evaluate({"extra": ""})]


def test_galaxys_pins_satisfy_all_that_we_need():
    pins = {canonicalize_name(each.name): str(each.specifier).removeprefix("==") for each in needs("galaxy")}
    waiting, seen, compared = needs("tpv-oom"), set(), set()
    while waiting:
        requirement = waiting.pop()
        name = canonicalize_name(requirement.name)
        if pins.get(name):
            assert pins[name] in requirement.specifier, requirement
            compared.add(name)
        elif name not in seen:
            seen.add(name)
            waiting += needs(name)
    assert {"sqlalchemy", "pyyaml"} <= compared
