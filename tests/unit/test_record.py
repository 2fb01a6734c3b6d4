"""The stored form of the attempt record. What a release wrote must open in every later one."""

import json
import random

import pytest

from tpv_oom.plugin.core.errors import InputError
from tpv_oom.plugin.core.record import (
    PARAMETER,
    Attempt,
    Cause,
    Ending,
    FailedAttempt,
    Plan,
    Record,
    Stop,
    read_record,
    with_record,
)
from tpv_oom.plugin.core.sizes import Ceiling

# Never edit this: it stands for the records in sites' databases.
VERSION_1 = (
    '{"version":1,"failures":[{"given":{"destination":"small","mem_gb":5,"cores":1,"gpus":null,"sized_by":null,'
    '"configured_mem_gb":null,"same_place":null,"fingerprint":"0a1b"},"cause":"memory","evidence":"std::bad_alloc",'
    '"needed_gb":7.5,"exit_code":134,"seconds":12.5,"peak_bytes":5000,"stderr_tail":"\\u0024HOME","ended_at":1000}],'
    '"current":null,"rules":[{"condition":"any_failure"}],"plan":{"target":"tpv","not_before":1030,"mem_gb":10,'
    '"must_grow":true,"max_mem":{"amount":50,"is_percentage":true},"time_factor":2,"message":"Hello",'
    '"failed_params":{"a":"b"},"cleaned":true},"ending":null}'
)
WAITING = Record(
    failures=(
        FailedAttempt(
            Attempt("small", 5, 1, fingerprint="0a1b"),
            Cause.MEMORY,
            "std::bad_alloc",
            7.5,
            134,
            12.5,
            5000,
            "$HOME",
            1000,
        ),
    ),
    rules=({"condition": "any_failure"},),
    plan=Plan("tpv", 1030, 10, True, Ceiling(50, is_percentage=True), 2, "Hello", {"a": "b"}, cleaned=True),
)


def test_a_record_of_version_1_opens_whole():
    record = read_record({PARAMETER: VERSION_1})
    assert (record, repr(record.attempts)) == (WAITING, repr(WAITING.attempts))


def test_a_field_from_a_later_release_is_ignored():
    assert read_record({PARAMETER: json.dumps({**json.loads(VERSION_1), "new": 1})}) == WAITING


@pytest.mark.parametrize("params", [None, {}, {"other": 1}])
def test_a_job_can_have_no_record(params):
    assert read_record(params) is None


@pytest.mark.parametrize(
    "stored",
    [
        "",
        "{",
        "[]",
        "null",
        7,
        '{"version":1}',
        VERSION_1.replace("memory", "luck"),
        VERSION_1.replace(":5,", ':"five",'),
    ],
)
def test_a_damaged_record_is_named_as_such(stored):
    with pytest.raises(InputError, match="damaged"):
        read_record({PARAMETER: stored})


def test_a_later_version_asks_for_an_upgrade():
    with pytest.raises(InputError, match="Upgrade tpv-oom"):
        read_record({PARAMETER: '{"version":3}'})


@pytest.mark.parametrize("seed", range(50))
def test_any_output_is_stored_as_one_inert_line_and_comes_back(seed):
    text = "".join(random.Random(seed).choices("a $(`'\"\\\n\r\0\x1b\u2028é💥\ud800", k=60))
    record = Record((FailedAttempt(Attempt(), Cause.OTHER, text, stderr_tail=text),), ending=Ending(Stop.NO_RULE, text))
    params = with_record({"kept": 1}, record)
    assert (read_record(params), params["kept"]) == (record, 1)
    assert params[PARAMETER].isascii()
    assert not set(params[PARAMETER]) & set("$`'\n\r\0")
