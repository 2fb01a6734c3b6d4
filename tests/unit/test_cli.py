from importlib.metadata import version

import pytest

from tpv_oom.cli import COMMANDS, main

URL = "postgresql://galaxy:hunter 2@db/galaxy"


@pytest.mark.parametrize(
    "arguments",
    [
        ["report", f"--databse={URL}"],
        ["report", URL],
        ["--database", URL, "report"],
        ["suggest", "--since", URL],
        ["export", "host=db password=hunter2"],
    ],
)
def test_a_refused_argument_never_shows_a_password(capsys, arguments):
    try:
        status = main(arguments)
    except SystemExit as stop:
        status = stop.code
    assert status == 2
    assert "hunter" not in "".join(capsys.readouterr())


@pytest.mark.parametrize("command", COMMANDS)
def test_each_commands_help_has_an_example(capsys, command):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    assert f"tpv-oom {command}" in capsys.readouterr().out.partition("xample")[2]


def test_the_version_is_the_installed_one(capsys):
    with pytest.raises(SystemExit) as stop:
        main(["--version"])
    assert (stop.value.code, capsys.readouterr().out) == (0, f"tpv-oom {version('tpv-oom')}\n")
