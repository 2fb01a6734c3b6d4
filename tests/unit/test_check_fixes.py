"""Apply each fix that `check` prints: the finding goes, and only the size at fault changes in any attempt."""

import copy
import json
import re

import pytest
import yaml
from support.tpv_site import rule, run_json, tpv_config, write

MB = "{int(mem * 1024)}"
OTHER_TOOLS = {
    "java/narrow": {"mem": 10, "env": {"OTHER": "1", "_JAVA_OPTIONS": "-Xss2m"}},
    "plain": {"env": {"JAVA_OPTS": "-Xmx{int(mem * 500)}M"}},
}


def site(tool=None, spec=f"--mem={MB}", destination=None, **sections):
    default = {"cores": 2, "mem": 8, "resubmit": {"more": rule(condition="memory_limit_reached and attempt <= 2")}}
    nodes = {"runner": "slurm", "params": {"native_specification": spec}, **(destination or {})}
    return tpv_config(default, {"java.*": tool or {}, **OTHER_TOOLS}, {"nodes": nodes}, **sections)


@pytest.fixture
def run(tmp_path, capsys):
    def on_files(command, *configs):
        paths = [write(tmp_path / f"tpv{number}.yml", each) for number, each in enumerate(configs)]
        return run_json(capsys, *command.split(), *paths)[1]

    return on_files


def words_of(run, *configs):
    """Each word of each setting, in each attempt of each tool."""
    ladders = run("simulate --all --input-size 20 --user ann@example.org", *configs)["tools"]
    return [
        (ladder["tool"], attempt["attempt"], word)
        for ladder in ladders
        if ladder["tool"] != "x"  # The id that stands for the override's own pattern.
        for attempt in ladder["attempts"]
        for word in re.split(r"[\s,]+", json.dumps([attempt["params"], attempt["env"]]))
    ]


def written_in_place(config, finding):
    config = holder = copy.deepcopy(config)
    *keys, last = re.split(r"\.(?!\*)", finding["key"])
    for key in keys:
        holder = holder[int(key) if isinstance(holder, list) else key]
    holder[last] = finding["fix"].split("`")[1]
    return config


WHOLE = "-Duser.language=en -Xmx{int(mem)}G -Xms1G"


@pytest.mark.parametrize(
    ("config", "size", "has_an_override"),
    [
        (site({"env": {"_JAVA_OPTIONS": WHOLE}}), "-Xmx", True),
        (site({"env": {"APPTAINERENV__JAVA_OPTIONS": WHOLE, "A": "b"}}), "-Xmx", True),
        (site({"rules": [{"if": "input_size > 10\n", "env": {"J": WHOLE}}]}), "-Xmx", True),
        (site({"env": {"MONO": "major=marksweep,max-heap-size=2g,x=y"}}), "max-heap-size", True),
        (site({"env": {"NODE_OPTIONS": "--no-warnings --max-old-space-size=4096"}}), "old-space", True),
        (site({"env": {"GALAXY_MEMORY_MB": 4096}}), r'^"\d+"', True),
        (site(users={"ann.*": {"env": {"J": WHOLE}}}), "-Xmx", True),
        (site({"params": {"options": f"--env {WHOLE}"}}), "-Xmx", False),
        (site(destination={"env": {"J": WHOLE}}), "-Xmx", False),
        (site(destination={"env": [{"execute": "ulimit -v 8000000 ; umask 2"}]}), r"^\d{7}", False),
        (site(spec=f"-q long -l mem={MB}mb,vmem=8gb,nodes=1"), "vmem", False),
    ],
)
def test_a_fix_ends_its_finding_and_changes_only_the_size(run, config, size, has_an_override):
    [finding] = run("check", config, {})["findings"]
    ways = [(written_in_place(config, finding), {})]
    ways += [(config, each) for each in finding["fix"].split("`")[3::2]]
    assert len(ways) == 1 + has_an_override
    before = words_of(run, config)
    for mended in ways:
        assert run("check", *mended)["findings"] == []
        changed = [after for old, after in zip(before, words_of(run, *mended), strict=True) if old != after]
        assert all(re.search(size, word) for *_, word in changed)
        tool = changed[-1][0]
        numbers = [int(re.search(r"\d+", word)[0]) for name, _, word in changed if name == tool]
        assert len(numbers) > 1
        assert numbers == sorted(set(numbers))


def test_a_heap_is_never_set_below_its_starting_size(run):
    config = site({"mem": 1, "env": {"J": WHOLE}})
    [finding] = run("check", config)["findings"]
    ladder = run("simulate --tool java", written_in_place(config, finding))
    assert [each["env"][0]["value"].split()[1] for each in ladder["attempts"]] == [
        "-Xmx1024M",
        "-Xmx1843M",
        "-Xmx3686M",
    ]


@pytest.mark.parametrize(
    "config",
    [
        site({"env": {"J": "-Xmx{int(mem)}G -Xms{int(mem)}G"}}),
        site({"env": {"J": "{'max-heap-size=2g' if cores else ''}"}}),
        site({"env": {"J": "{heap}"}, "context": {"heap": "max-heap-size=2g"}}),
        site({"env": {"J": "-Xmx{int(mem * 0.9 * 1024)}M"}}, spec="--mem={int(mem * 800)}"),
        site({"env": [{"execute": "export A=1\nulimit -v 8000000\n"}]}),
    ],
)
def test_where_a_printed_value_could_do_harm_the_fix_is_in_words(run, config):
    [finding] = run("check", config, {})["findings"]
    assert "`" not in finding["fix"]


class Blocks(yaml.SafeDumper):
    style = "|"

    def represent_str(self, text):
        return self.represent_scalar("tag:yaml.org,2002:str", text, style=self.style if " " in text else None)


class Folded(Blocks):
    style = ">"


for dumper in (Blocks, Folded):
    dumper.add_representer(str, Blocks.represent_str)


@pytest.mark.parametrize(
    "as_text",
    [
        json.dumps,
        lambda config: yaml.dump(config, Dumper=Blocks, sort_keys=False, width=20),
        lambda config: yaml.dump(config, Dumper=Folded, sort_keys=False, width=20),
        lambda config: yaml.safe_dump(config, default_style='"', sort_keys=False),
        lambda config: re.sub(r"(mem|if): ", lambda key: f"{key[0]}&a{key.start()} ", yaml.safe_dump(config)),
    ],
)
def test_every_yaml_style_gives_the_findings_of_the_plain_one(run, as_text):
    items = [{"if": "input_size > 10", "env": {"J": WHOLE, "K": WHOLE}}, {"if": True, "max_mem": 99.5}]
    config = site({"rules": items, "params": {"resubmit": {"lost": rule()}}, "resubmit": {"more": {"delay": -1}}})

    def findings(text):
        found = run("check", text, {})["findings"]
        return sorted((each["code"], each["key"], each["message"], each["fix"]) for each in found)

    plain = findings(config)
    assert [code for code, *_ in plain] == ["bad-delay", "whole-heap", "whole-heap", "wrong-level"]
    assert findings(as_text(config)) == plain


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("memory_limit_reached", "memory_limit_reach"),
        ("attempt", "atempt"),
        ("scale_mem", "scale_meme"),
        ("resubmit", "resubmitt"),
        ("max_accepted_mem", "max_acepted_mem"),
    ],
)
def test_a_suggested_spelling_restores_every_attempt(run, right, wrong):
    meant = site(destination={"max_accepted_mem": 20})
    misspelt = json.dumps(meant).replace(right, wrong)
    fixes = [each["fix"] for each in run("check", json.loads(misspelt))["findings"]]
    [word] = re.findall(r"Did you mean (\w+)\?", " ".join(fixes))
    mended = json.loads(misspelt.replace(wrong, word))
    assert run("check", mended)["findings"] == []
    assert words_of(run, mended) == words_of(run, meant)


@pytest.mark.parametrize("condition", ["memory_limit_reached", "memory_limit_reached or walltime_reached", None])
def test_a_suggested_bound_ends_the_ladder_and_keeps_its_first_attempts(run, condition):
    def with_condition(text):
        config = site()
        config["tools"]["default"]["resubmit"]["more"]["condition"] = text
        return config if text else json.loads(json.dumps(config).replace('"condition": null, ', ""))

    [finding] = run("check", with_condition(condition))["findings"]
    start = f"({condition})" if "brackets" in finding["fix"] else condition or ""
    mended = with_condition(f"{start} {finding['fix'].split('`')[1]}".strip())
    assert run("check", mended)["findings"] == []
    assert words_of(run, mended) == [each for each in words_of(run, with_condition(condition)) if each[1] <= 4]


def test_a_suggested_default_makes_every_tool_climb(run):
    config = {name: section for name, section in site().items() if name != "global"}
    [finding] = [each for each in run("check", config)["findings"] if each["code"] == "not-inherited"]
    mended = yaml.safe_load(finding["fix"].split("`")[1]) | config
    assert run("check", mended)["findings"] == []
    assert words_of(run, mended) == words_of(run, site())
