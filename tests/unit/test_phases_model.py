"""Whatever befalls a ladder, and in whatever order, these hold. support/model_site.py has the mishaps."""

import logging
from collections import Counter

import pytest
from support.model_site import CEILING_GB, World

from tpv_oom.plugin.core.breaker import Breaker
from tpv_oom.plugin.core.record import Stop, read_record
from tpv_oom.plugin.core.settings import Settings
from tpv_oom.plugin.handler import failure, phases, pickup, site

SEEDS = range(400)
CUT_SHORT = (Stop.DISK_ERROR, Stop.SWITCHED_OFF, Stop.MAX_WAIT)


@pytest.fixture(autouse=True)
def quiet():
    logging.disable()
    yield
    logging.disable(logging.NOTSET)


def checked_endings(seed, **options):
    world, endings = World(seed, **options).run(), []
    for job_id, row in world.rows.items():
        truth, record = world.truths[job_id], read_record(row.params)
        sizes_gb = [run.mem_gb for run in truth.runs]
        assert row.state in ("ok", "error", "deleted"), "a job never ends"
        assert sizes_gb == sorted(set(sizes_gb)), "a size that failed runs again"
        assert not truth.input_is_changed, "an input is changed"
        assert row.state != "deleted" or not truth.is_wanted, "a job that was wanted is cancelled"
        if row.state == "error":
            assert row.message, "a job ends without a reason"
            assert "SELECT" not in row.message, "a user is shown a query"
            is_too_large = truth.need_gb > CEILING_GB and record.ending.stop is Stop.CEILING
            assert is_too_large or record.ending.stop in CUT_SHORT, "a ladder is lost"
        endings.append(record.ending.stop if row.state == "error" else row.state)
    return endings


def test_every_job_ends_once_whole_and_with_a_reason():
    endings = Counter(ending for seed in SEEDS for ending in checked_endings(seed))
    assert endings.keys() == {"ok", "deleted", Stop.CEILING, *CUT_SHORT}


def test_by_default_no_wait_ends_a_job(monkeypatch):
    pass_time = World.pass_time
    monkeypatch.setattr(World, "pass_time", lambda self, seconds: pass_time(self, 1e6 if seconds == 20 else seconds))
    endings = {ending for seed in range(100) for ending in checked_endings(seed, settings=Settings(breaker_jobs=2))}
    assert endings == {"ok", "deleted", Stop.CEILING, Stop.DISK_ERROR, Stop.SWITCHED_OFF}


def assert_is_caught(complaint, **options):
    def complaints():
        for seed in SEEDS:
            try:
                checked_endings(seed, **options)
            except AssertionError as error:
                yield str(error)

    assert any(complaint in each for each in complaints())


def test_it_catches_a_pickup_that_starts_a_job_which_was_given_up(monkeypatch):
    phase = phases.Row.phase.fget

    def blind_to_endings(row):
        return phases.Phase.FIRST if (row.state, phase(row)) == ("new", phases.Phase.ENDING) else phase(row)

    monkeypatch.setattr(phases.Row, "phase", property(blind_to_endings))
    assert_is_caught("a size that failed runs again")


def test_it_catches_a_hold_at_the_dispatch():
    assert_is_caught("a job ends without a reason", checks_at_dispatch=True)


def test_it_catches_a_step_that_is_not_repeated_after_a_database_error(monkeypatch):
    for module in (site, failure, pickup):
        monkeypatch.setattr(module, "is_transient_db_error", lambda error: False)
    assert_is_caught("a job never ends")


def test_it_catches_a_breaker_that_waits_for_cancelled_jobs(monkeypatch):
    monkeypatch.setattr(Breaker, "free_places", lambda *_: None)
    assert_is_caught("the breaker holds a job for others that were cancelled")
