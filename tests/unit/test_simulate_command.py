"""`tpv-oom simulate`, from files and options to output and exit status."""

import pytest
from support.tpv_site import DISPATCHER, RECIPE, job_config, refusal, rule, run_json, tpv_config, write

from tpv_oom.cli import main


@pytest.fixture
def site(tmp_path):
    """Writes a site, and returns the file to give to the command."""

    def write_site(tpv=None, jobs=None):
        path = write(tmp_path / "tpv.yml", tpv or tpv_config())
        return write(tmp_path / "job_conf.yml", jobs) if jobs else path

    return write_site


@pytest.fixture
def simulate(capsys):
    return lambda path, *options, tool="tool": run_json(capsys, "simulate", "--tool", tool, *options, path)


def steps(ladder):
    return [(attempt["mem"], attempt["destination"]) for attempt in ladder["attempts"]]


def test_the_table_shows_each_attempt_and_why_it_ends(site, capsys):
    path = site(tpv_config({"params": {"request_memory": "{mem}G"}}, destinations={"nodes": {"runner": "condor"}}))
    assert main(["simulate", "--tool", "tool", "--need", "18", path]) == 0
    assert capsys.readouterr().out == (
        "attempt  memory  cores  request             destination  result\n"
        "      1    5 GB      1  request_memory=5G   nodes        out of memory\n"
        "      2   10 GB      1  request_memory=10G  nodes        out of memory\n"
        "      3   20 GB      1  request_memory=20G  nodes        ok\n"
        "\n"
        "ok: Attempt 3 succeeds.\n"
        "tool: tool\n"
        f"matched: default, at {path}:5\n"
    )


def test_the_table_adds_gpus_time_and_delay_where_they_matter(site, capsys):
    more_time = rule(condition="attempt <= 1", scale_mem=None, scale_time=2, delay="attempt * 30")
    path = site(tpv_config({"gpus": 1, "resubmit": {"time": more_time}}))
    assert main(["simulate", "--tool", "tool", "--causes", "walltime,walltime", path]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert " ".join(lines[0].split()) == "attempt memory cores gpus time delay request destination result"
    assert " ".join(lines[2].split()) == "2 (5 GB) 1 1 2x 30 s none small out of time"
    assert lines[4].startswith("failed: Ran out of time after 2 attempts.")
    assert lines[4].endswith("No rule's condition holds for this failure.")


@pytest.mark.parametrize(
    ("need", "count", "outcome"),
    [("0", 1, "ok"), ("5", 1, "ok"), ("5121MB", 2, "ok"), ("16Gi", 3, "ok"), ("64 GB", 5, "ok"), ("65", 5, "failed")],
)
def test_an_attempt_succeeds_once_it_has_what_is_needed(site, simulate, need, count, outcome):
    status, ladder = simulate(site(), "--need", need)
    assert (status, len(ladder["attempts"]), ladder["outcome"]) == (0, count, outcome)


def test_options_describe_the_job_to_tpv(site, simulate):
    seen = (
        "{user.email} {[role.name for role in user.all_roles()]} {input_size} {job.history.tags[0].user_tname} "
        "{job.get_param_values(app)} {tool.version}"
    )
    options = "--user ann@example.org --role staff --input-size 512MB --history-tag urgent --param a|b=3 --param c=x"
    path = site(tpv_config({"params": {"seen": seen}}))
    _, ladder = simulate(path, *options.split(), "--need", "1", tool="shed/repos/owner/repo/tool/1.2")
    assert (
        ladder["attempts"][0]["params"]["seen"] == "ann@example.org ['staff'] 0.5 urgent {'a': {'b': 3}, 'c': 'x'} 1.2"
    )


@pytest.mark.parametrize(
    ("condition", "options", "outcome"),
    [
        ("tool_detected_failure", "--causes other", "ok"),
        ("tool_detected_failure", "--causes unknown", "failed"),
        ("unknown_error", "--causes unknown", "ok"),
        ("gpu_memory_limit_reached", "--causes gpu_memory", "ok"),
        ("memory_limit_reached", "--causes gpu_memory", "failed"),
        ("seconds_running > 60", "--causes other --seconds 61", "ok"),
        ("seconds_running > 60", "--causes other", "failed"),
    ],
)
def test_options_describe_the_failures_to_conditions(site, simulate, condition, options, outcome):
    path = site(tpv_config({"resubmit": {"again": rule(condition=condition, scale_mem=None)}}))
    assert simulate(path, *options.split())[1]["outcome"] == outcome


def test_later_files_override_earlier_ones(site, tmp_path, capsys):
    local = write(tmp_path / "local.yml", {"tools": {"tool": {"mem": 32}}})
    _, ladder = run_json(capsys, "simulate", "--tool", "tool", site(), local)
    assert steps(ladder) == [(32, "large"), (64, "large")]


def test_the_handlers_settings_apply(site, simulate):
    endless = tpv_config({"resubmit": {"more": rule(condition="memory_limit_reached")}})
    _, ladder = simulate(site(endless, job_config(handler={"max_attempts": 2})))
    assert (len(ladder["attempts"]), ladder["stop"]) == (2, "max_attempts")


def test_under_stock_rules_the_recipe_climbs_and_scale_mem_is_a_fault(site, simulate):
    stock = job_config({"rules_module": "tpv.rules"})
    status, ladder = simulate(site(tpv_config(RECIPE), stock))
    assert (status, [mem for mem, _ in steps(ladder)]) == (0, [5, 10, 20, 40])
    status, ladder = simulate(site(tpv_config(), stock))
    assert (status, steps(ladder)) == (1, [(5, "small")])
    assert "rules_module: tpv_oom.rules" in ladder["errors"][0]


def test_static_targets_bring_their_own_rules(site, simulate):
    environments = {
        "big": {"runner": "local", "resubmit": [{"condition": "memory_limit_reached", "environment": "huge"}]},
        "huge": {"runner": "local"},
    }
    tpv = tpv_config({"resubmit": {"more": rule(destination="big", scale_mem=None)}})
    _, ladder = simulate(site(tpv, job_config(environments=environments)))
    assert steps(ladder) == [(5, "small"), (None, "big"), (None, "huge")]


def test_a_tool_starts_where_the_job_config_sends_it(site, simulate):
    path = site(jobs=job_config(environments={"own": {"runner": "local"}}, tools=[{"id": "bwa", "environment": "own"}]))
    assert steps(simulate(path, tool="shed/repos/owner/repo/bwa/1")[1]) == [(None, "own")]
    assert steps(simulate(path, "--environment", "tpv_dispatcher", "--need", "1", tool="bwa")[1]) == [(5, "small")]


def test_a_chain_of_dispatchers_is_followed_on_each_attempt(site, simulate):
    params = {key: value for key, value in DISPATCHER.items() if key != "runner"}
    outer = {"destinations": {"inner": {"runner": "dynamic", "params": params}}}
    path = site(jobs=job_config({"tpv_config_files": None, "tpv_configs": [outer]}))
    assert steps(simulate(path, "--need", "20")[1]) == [(5, "small"), (10, "small"), (20, "large")]


def test_a_missing_handler_is_noted(site, simulate):
    jobs = job_config()
    del jobs["runners"]["tpv_oom"]
    assert "does not list the tpv-oom handler" in simulate(site(jobs=jobs))[1]["notes"][0]


@pytest.mark.parametrize(
    ("default", "words"),
    [
        ({"resubmit": {"more": rule(destination="nowhere")}}, "'nowhere', which is not an environment"),
        ({"resubmit": {"more": rule(condition="memory_limit")}}, "is skipped"),
        ({"resubmit": {"more": rule(scale_mem=1)}}, "above 1"),
        ({"params": {"broken": "{1 / (10 - mem)}"}}, "ZeroDivisionError"),
        ({"mem": 500}, "No destinations are available"),
    ],
)
def test_a_fault_in_the_rules_gives_status_1(site, simulate, default, words):
    status, ladder = simulate(site(tpv_config(default), job_config()))
    assert (status, ladder["outcome"]) == (1, "failed")
    assert words in ladder["errors"][0]


def test_rules_that_ask_the_database_find_it_empty(site, simulate):
    path = site(tpv_config({"mem": "3 + helpers.concurrent_job_count_for_tool(app, tool)"}))
    assert steps(simulate(path, "--need", "1")[1]) == [(3, "small")]


def test_a_sites_own_printing_does_not_spoil_the_json(site, simulate):
    assert simulate(site(tpv_config({"mem": "print('hello')\n5"})), "--need", "1")[1]["outcome"] == "ok"


@pytest.mark.parametrize(
    "options",
    [["--need", "lots"], ["--need", "50%"], ["--need=-1"], ["--causes", "disk"], ["--param", "x"], ["--seconds", "1h"]],
)
def test_a_bad_option_is_named(site, capsys, options):
    assert options[0].partition("=")[0] in refusal(capsys, "simulate", "--tool", "tool", *options, site())


@pytest.mark.parametrize(
    ("tpv", "jobs", "words"),
    [
        ("tools:\n  default:\n    mem: 16G\n", None, "tpv.yml:3: TPV cannot load this"),
        (None, job_config({"tpv_config_files": ["absent.yml"]}), "absent.yml: No such file"),
        (None, job_config({"tpv_config_files": None, "rules_module": "our.rules"}), "Use --environment"),
        (None, job_config({"runner": None}), "job_conf.yml:9: tpv_dispatcher names TPV files"),
        (None, job_config(handler={"max_attempts": "many"}), "job_conf.yml:6: max_attempts"),
    ],
)
def test_a_site_that_cannot_be_simulated_is_explained(site, capsys, tpv, jobs, words):
    assert words in refusal(capsys, "simulate", "--tool", "tool", site(tpv, jobs))
