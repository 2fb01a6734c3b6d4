"""What `tpv-oom check` finds once it has the job config, in each of its forms."""

from pathlib import Path

import pytest
from support.tpv_site import DISPATCHER, RECIPE, job_config, refusal, rule, run_json, tpv_config, write

XML = """<?xml version="1.0"?>
<job_conf>
  <plugins>
    <plugin id="local" type="runner" load="galaxy.jobs.runners.local:LocalJobRunner"/>
    <plugin id="tpv_oom" type="runner" load="galaxy_plugins.tpv_oom:ResubmitHandler">
      <param id="max_attempts">8</param>
    </plugin>
  </plugins>
  <destinations default="tpv_dispatcher">
    <destination id="tpv_dispatcher" runner="dynamic">
      <param id="function">map_tool_to_destination</param>
      <param id="rules_module">tpv_oom.rules</param>
      <param id="tpv_config_files">tpv.yml</param>
    </destination>
    <destination id="short" runner="local">
      <resubmit condition="walltime_reached" destination="long"/>
    </destination>
    <destination id="long" runner="local"/>
  </destinations>
</job_conf>
"""
AWS = {"aws": {"load": "galaxy.jobs.runners.aws:AWSBatchJobRunner"}}
BAD_FACTOR = tpv_config({"resubmit": {"more": rule(scale_mem=1)}})


@pytest.fixture
def check(tmp_path, capsys):
    def run(jobs, tpv=None, name="job_conf.yml"):
        write(tmp_path / "tpv.yml", tpv or tpv_config())
        status, report = run_json(capsys, "check", "--ignore=no-request", write(tmp_path / name, jobs))
        assert status == bool(report["errors"])
        assert all(each["line"] for each in report["findings"])
        return report["findings"]

    return run


def kinds(findings):
    return [f"{each['severity']} {each['code']}" for each in findings]


def written_at(finding):
    return Path(finding["file"]).read_text().splitlines()[finding["line"] - 1].strip()


def with_rule(**keys):
    return tpv_config({"resubmit": {"more": rule(**keys)}})


def static(*rules):
    return job_config(environments={"small": {"runner": "local", "resubmit": list(rules)}, "big": {"runner": "local"}})


def as_a_list(jobs):
    environments = jobs["execution"]["environments"]
    jobs["execution"]["environments"] = [{"id": name, **keys} for name, keys in environments.items()]
    return jobs


@pytest.mark.parametrize(
    ("jobs", "name"),
    [
        (job_config(), "job_conf.yml"),
        (job_config({"tpv_config_files": "tpv.yml"}), "job_conf.yml"),
        (as_a_list(job_config()), "job_conf.yml"),
        (XML, "job_conf.xml"),
        ({"galaxy": {"job_config": job_config()}}, "galaxy.yml"),
    ],
)
def test_each_form_of_job_config_is_followed_to_its_tpv_files(check, jobs, name):
    assert check(jobs, name=name) == []
    [finding] = check(jobs, BAD_FACTOR, name)
    assert (Path(finding["file"]).name, written_at(finding)) == ("tpv.yml", "scale_mem: 1")


@pytest.mark.parametrize(("settings", "name"), [({}, "job_conf.xml"), ({"job_config_file": "jobs.xml"}, "jobs.xml")])
def test_galaxy_yml_is_followed_to_its_job_config(check, tmp_path, settings, name):
    write(tmp_path / name, XML)
    assert kinds(check({"galaxy": settings}, BAD_FACTOR, "galaxy.yml")) == ["error bad-value"]


@pytest.mark.parametrize(
    ("variable", "value", "settings"),
    [
        ("OVERRIDE_JOB_CONFIG_FILE", "jobs.xml", {"job_config_file": "absent.yml"}),
        ("JOB_CONFIG_FILE", "jobs.xml", {}),
        ("JOB_CONFIG_FILE", "absent.yml", {"job_config_file": "jobs.xml"}),
    ],
)
def test_galaxys_variables_choose_the_job_config(check, tmp_path, monkeypatch, variable, value, settings):
    write(tmp_path / "jobs.xml", XML)
    monkeypatch.setenv(f"GALAXY_CONFIG_{variable}", value)
    assert kinds(check({"galaxy": settings}, BAD_FACTOR, "galaxy.yml")) == ["error bad-value"]


def test_rules_inline_in_the_job_config_have_their_lines(check):
    jobs = job_config({"tpv_config_files": None, "tpv_configs": [tpv_config(), {"tools": {"resubmit": {"a": rule()}}}]})
    [finding] = check(jobs)
    assert (finding["code"], written_at(finding)) == ("wrong-level", "resubmit:")


def test_tpv_files_given_beside_the_job_config_replace_its_own(tmp_path, capsys):
    jobs, draft = write(tmp_path / "job_conf.yml", job_config()), write(tmp_path / "draft.yml", BAD_FACTOR)
    assert [each["file"] for each in run_json(capsys, "check", jobs, draft)[1]["findings"]] == [draft]


def test_a_path_from_galaxys_root_is_found(tmp_path, capsys):
    (tmp_path / "config").mkdir()
    write(tmp_path / "config" / "tpv.yml", BAD_FACTOR)
    jobs = write(tmp_path / "config" / "job_conf.yml", job_config({"tpv_config_files": ["config/tpv.yml"]}))
    assert kinds(run_json(capsys, "check", jobs)[1]["findings"]) == ["error bad-value"]


@pytest.mark.parametrize(
    ("jobs", "tpv", "kind", "line", "words"),
    [
        (job_config(), with_rule(destination="tpv_dispacher"), "error unknown-target", "dest", "mean tpv_dispatcher?"),
        (job_config(), with_rule(destination="large"), "error unknown-target", "destination", "a TPV destination"),
        (job_config(), with_rule(handler="h9"), "warning unknown-handler", "handler", "h9"),
        (static(), with_rule(destination="big"), "error no-effect", "scale_mem", "TPV does not size"),
        (job_config(), with_rule(scale_time=2), "error no-effect", "scale_time", "retry.time_factor"),
        (job_config(), tpv_config({"mem": None}), "warning no-memory", "scale_mem", "no mem"),
        (job_config(), with_rule(condition="attempt == 2"), "error never-true", "condition", "first failure"),
        (job_config(), {"tools": tpv_config()["tools"]}, "error not-inherited", "more", "default_inherits"),
        (job_config({"rules_module": "tpv.rules"}), None, "error stock-rules", "scale_mem", "tpv_oom.rules"),
        (job_config({"runner": "dynamic_tpv"}), None, "error stock-rules", "scale_mem", "always means tpv.rules"),
        (
            job_config({"runner": "dynamic_tpv"}),
            tpv_config({"mem": "retry.attempt", "resubmit": {}}),
            "error stock-rules",
            "mem",
            "no `retry` object",
        ),
        (job_config({"rules_module": "tpv_oom.rule"}), None, "error dispatcher", "rules_module", "tpv_oom.rules?"),
        (job_config({"runner": "Dynamic"}), None, "error dispatcher", "tpv_dispatcher", "Write dynamic"),
        (job_config({"tpv_config_files": []}), None, "error dispatcher", "tpv_dispatcher", "no TPV files"),
        (job_config({"function": "map_tool"}), None, "error dispatcher", "function", "map_tool_to_destination"),
        (job_config({"tpv_config_files": ["absent.yml"]}), None, "error unreadable", "- absent.yml", "No such file"),
        (job_config(), "tools: [\n", "error unreadable", "- tpv.yml", "tpv.yml:2: this is not valid YAML"),
        (job_config({"resubmit": [rule()]}), None, "error wrong-level", "resubmit", "only pass through"),
        (job_config(resubmit=[rule()]), None, "error wrong-level", "resubmit", "under an environment"),
        (job_config(handler={"enabled": False}), None, "error handler-not-listed", "runners", "ResubmitHandler"),
        (
            job_config(handler={"load": "galaxy_plugin.tpv_oom:ResubmitHandler"}),
            None,
            "error handler-not-listed",
            "load: galaxy_plugin.",
            "Did you mean",
        ),
        (job_config(handler={"max_atempts": 3}), None, "error bad-setting", "max_atempts", "mean max_attempts?"),
        (job_config(handler={"diagnose": "maybe"}), None, "error bad-setting", "diagnose", "true or false"),
        (job_config(handler={"signs_files": ["absent.yml"]}), None, "warning bad-setting", "signs", "absent.yml"),
        (job_config(handling={"assign": ["mem-self"]}), None, "error handler-left-out", "assign", "in memory"),
        (
            job_config(handling={"processes": {"h0": {"plugins": ["local", "tpv_oom"]}, "h1": {"plugins": ["local"]}}}),
            None,
            "error handler-left-out",
            "plugins",
            "h1 loads only",
        ),
        (job_config(runners=AWS), None, "warning runner", "aws", "never reach the handler"),
        (job_config(runners=AWS), tpv_config(destinations={"a": {"runner": "aws"}}), "error runner", "aws", "never"),
        (job_config(), tpv_config(destinations={"a": {"runner": "tpv_oom"}}), "error runner", "tpv_oom", "runs none"),
        (static({"condition": "any_failure", "environment": "bgi"}), None, "error unknown-target", "env", "mean big?"),
        (static({"condition": "memory_limit_reached and attempt < 3"}), None, "error same-memory", "- cond", "small"),
        (static({"condition": "unknown_error"}), None, "warning unbounded", "- condition", "10 times"),
        (static(rule(destination="big")), None, "error no-effect", "scale_mem", "a size that can be read"),
        (as_a_list(static({"condition": "oom"})), None, "error unknown-name", "- condition: oom", "`oom`"),
        (
            job_config(environments={"small": {"runner": "local", "resubmit": {"named": rule()}}}),
            None,
            "error wrong-shape",
            "resubmit",
            "must be a list",
        ),
    ],
)
def test_a_mistake_is_one_finding_at_its_line(check, jobs, tpv, kind, line, words):
    findings = check(jobs, tpv)
    assert kinds(findings) == [kind]
    assert written_at(findings[0]).startswith(line)
    assert words in f"{findings[0]['message']} {findings[0]['fix']}"


@pytest.mark.parametrize(
    ("old", "new", "kind", "line"),
    [
        ('destination="long"', 'destination="lnog"', "error unknown-target", 16),
        ('destination="long"', 'destination="long" scale_mem="2"', "error no-effect", 16),
        ('destination="long"', 'destination="long" dely="2"', "error unknown-key", 16),
        (">8<", ">many<", "error bad-setting", 6),
        ("tpv.yml", "tpv.yml,absent.yml", "error unreadable", 13),
        ("</plugins>", '</plugins><handlers><handler id="h"><plugin id="local"/></handler></handlers>', None, 8),
    ],
)
def test_a_mistake_in_xml_has_its_line(check, old, new, kind, line):
    findings = check(XML.replace(old, new), name="job_conf.xml")
    assert (kinds(findings), findings[0]["line"]) == ([kind or "error handler-left-out"], line)


@pytest.mark.parametrize(
    ("jobs", "tpv"),
    [
        (job_config({"runner": "dynamic_tpv"}), tpv_config(RECIPE)),
        (job_config({"rules_module": "our.own.wrapper"}), None),
        (job_config({"rules_module": None}, dynamic={"rules_module": "tpv_oom.rules"}), None),
        (job_config({"tags": ["tpv"]}), with_rule(destination="tpv")),
        (job_config(environments={"second": DISPATCHER}), None),
        (job_config({"metrics": {"src": "path", "path": "on/the/server.yml"}}), None),
        (job_config(handling={"processes": {"h0": {"tags": ["big"]}}}), with_rule(handler="big")),
        (static({"condition": "memory_limit_reached", "environment": "big"}), None),
    ],
)
def test_a_sound_site_has_no_finding(check, jobs, tpv):
    assert check(jobs, tpv) == []


def test_ids_that_yaml_reads_as_numbers_are_found(check):
    jobs = {
        "runners": {7: {"load": "galaxy_plugins.tpv_oom:ResubmitHandler"}, "local": {"load": "local"}},
        "handling": {"processes": {"h0": {"plugins": [7, "local"]}}},
        "execution": {"environments": {16: {"runner": "local", "resubmit": [{"condition": "unknown_error"}]}}},
    }
    assert kinds(check(jobs)) == ["warning unbounded"]


def test_galaxys_default_condition_is_checked_once(check):
    settings = {"default_job_resubmission_condition": "unknown_eror", "job_config": static()}
    [finding] = check({"galaxy": settings}, name="galaxy.yml")
    assert written_at(finding) == "default_job_resubmission_condition: unknown_eror"


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("job_conf.yml", "execution: {}\n", "`runners` is missing"),
        ("job_conf.yml", "runners: {}\nexecution:\n  environments:\n", "job_conf.yml:3: Galaxy would not start"),
        ("job_conf.yml", "runners: {}\nexecution:\n  default: x\n  environments: {}\n", "job_conf.yml:3: Galaxy"),
        ("job_conf.xml", XML.replace("</plugins>", ""), "job_conf.xml:20: Galaxy cannot read this XML"),
        ("job_conf.yml", job_config({"params": ["a"]}), "params to have keys"),
        ("job_conf.xml", "<tool/>", "no <destinations>"),
        ("job_conf.yml", XML, "only if its name has .xml"),
        ("galaxy.yml", "galaxy:\n  job_config_file: absent.yml\n", "galaxy.yml:2: there is no job config"),
    ],
)
def test_a_job_config_that_galaxy_refuses_is_explained(tmp_path, capsys, name, text, words):
    assert words in refusal(capsys, "check", write(tmp_path / name, text))


@pytest.mark.parametrize(
    ("load", "works"),
    [
        ("galaxy.jobs.runners.condor:CondorJobRunner", True),
        ("galaxy.jobs.runners.gcp_batch", True),
        ("chronos", False),
        ("galaxy.jobs.runners.htcondor:HTCondorJobRunner", True),
        ("galaxy.jobs.runners.pulsar:PulsarGcpBatchJobRunner", True),
        ("our_site.aws:Runner", True),
    ],
)
def test_runners_are_told_apart_by_their_module(check, load, works):
    assert kinds(check(job_config(runners={"other": {"load": load}}))) == ([] if works else ["warning runner"])
