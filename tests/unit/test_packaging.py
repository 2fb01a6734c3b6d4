import subprocess
import sys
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


def test_the_pytest_plugin_imports_nothing_until_its_fixture_is_used():
    code = "import sys, pytest; old = {*sys.modules}; import tpv_oom.harness.fixture; print(*{*sys.modules} - old)"
    imported = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout
    assert sorted(imported.split()) == ["tpv_oom", "tpv_oom.harness", "tpv_oom.harness.fixture"]
