"""Galaxy's own upload and export tools, killed at a chosen step. They are retried only if their input is untouched."""

import gzip
import tempfile
from pathlib import Path

import pytest
from side_by_side import work
from side_by_side.results import OUR_ERRORS
from side_by_side.server import HERE, baseline, running_site
from support.galaxy import file_present, files_in, query, runnable_release, wait_for_retry

pytestmark = pytest.mark.slow

USER = "user@example.org"
UPLOAD = [work.BUNDLED / "data_source" / "upload.xml"]
RELEASE_WITH_LINKS = "ac7688a"


def rows(name, end="\n"):
    """Return a file's content, by whose first words it is found again."""
    return "".join(f"payload\t{name}\t{number}{end}" for number in range(100)).encode()


def old_upload(site, name, content):
    site.run("upload1", file_type="auto", dbkey="?", **{"files_0|file_data": site.receive(name, content)})


def fetch_from_a_browser(site, name):
    element = {"src": "files", "name": name, "ext": "auto"}
    request = {"history_id": site.history_id, "targets": [{"destination": {"type": "hdas"}, "elements": [element]}]}
    answer = site.api("POST", "tools/fetch", {**request, "files_0|file_data": site.receive(name, rows(name))})
    return site.galaxy.job(answer["jobs"][0]["id"])


def folder_of_six(site):
    (folder := site.folder / "six").mkdir()
    for number in range(6):
        (folder / f"{number}.tsv").write_bytes(rows(f"six{number}"))
    source = {"src": "path", "path": str(folder), "elements_from": "directory", "purge_source": True}
    with site.killing_at("shutil.move", 4):
        site.fetch(destination={"type": "hdca"}, collection_type="list", name="six", **source)


def copying_back(site):
    with site.killing_at("shutil.copyfile"):
        old_upload(site, "back", rows("back", "\r\n"))


def gzip_in_a_gzip(site):
    with site.killing_at("shutil.move", 2):
        old_upload(site, "twice", gzip.compress(gzip.compress(rows("twice"), mtime=0), mtime=0))


def from_ftp(site):
    """The file source moves the file."""
    (folder := Path(site.galaxy.galaxy_config["ftp_upload_dir"], "admin@example.org")).mkdir()
    (folder / "ftp.tsv").write_bytes(rows("ftp"))
    with file_present(site.folder / "kill"):
        site.fetch(destination={"type": "hdas"}, elements=[{"src": "url", "url": "gxftp://ftp.tsv", "ext": "auto"}])


def finished_export(site):
    with file_present(site.folder / "kill"):
        site.api("PUT", f"histories/{site.history_id}/exports", {})
        site.wait()


def before_the_move(site):
    with site.killing_at("shutil.move"):
        fetch_from_a_browser(site, "whole").wait()


def before_the_conversion_ends(site):
    with site.killing_at("shutil.move"):
        old_upload(site, "converted", rows("converted", "\r\n"))


def extra_keys(site):
    """Galaxy validates neither path. If we looked at the missing one, there would be no proof and no retry."""
    (folder := site.folder / "private").mkdir()
    (file := folder / "file").write_text("private")
    before = [(each.stat().st_ctime_ns, each.stat().st_nlink) for each in (folder, file)]
    extra = [{"src": "path", "path": str(each), "purge_source": True} for each in (folder, folder / "missing")]
    target = {"destination": {"type": "hdas"}, "elements": [work.pasted("extra", rows("extra").decode())]}
    request = {"history_id": site.galaxy.history_of(USER), "targets": [target], "extra": extra}
    with file_present(site.folder / "kill"):
        site.api("POST", "tools/fetch", request, user=USER)
        site.wait()
    assert query(site.galaxy, "SELECT 1 FROM job_parameter WHERE value LIKE '%private/missing%'")
    assert [(each.stat().st_ctime_ns, each.stat().st_nlink) for each in (folder, file)] == before


USED_UP = [folder_of_six, copying_back, gzip_in_a_gzip, from_ftp, finished_export]
UNTOUCHED = {before_the_move: "whole", before_the_conversion_ends: "converted", extra_keys: "extra"}


def payloads(places):
    """Say where each file with uploaded bytes lies, and how many it has."""
    found = []
    for place, folder in places.items():
        for file in filter(Path.is_file, files_in(folder, "**")):
            content, layers = file.read_bytes(), 0
            while content.startswith(b"\x1f\x8b"):
                content, layers = gzip.decompress(content), layers + 1
            if content.startswith(b"payload\t"):
                found.append(f"{content.split()[1].decode()}: {len(content)} bytes in {layers} gzips, in {place}")
    return sorted(found)


def do_the_work(with_us, cases=USED_UP):
    # Galaxy copies a file, where it would move it, only between file systems.
    with tempfile.TemporaryDirectory(dir="/dev/shm") as store, tempfile.TemporaryDirectory() as ftp:
        settings = {
            "new_file_path": store,
            "ftp_upload_dir": ftp,
            "ftp_upload_site": "none",
            "cleanup_job": "onsuccess",
        }
        with running_site(UPLOAD, with_us, **settings) as site:
            data, found = site.galaxy.folder / "data", {}
            places = {"uploads": Path(store), "ftp": Path(ftp), "the site": site.folder}
            places |= {name: data / name for name in ("objects", "jobs_directory")}
            for case in cases:
                before = payloads(places)
                site.new_history(case.__name__)
                case(site)
                [(number,)] = query(site.galaxy, "SELECT max(id) FROM job")
                site.settle()
                job = site.galaxy.job(site.api("GET", f"configuration/encode/{number}")["encoded_id"])
                found[case.__name__] = {
                    "end": [job.state, site.runs_of(job.id)],
                    "bytes": [each for each in payloads(places) if each not in before],
                    "messages": " ".join(each["desc"] for each in job.details["job_messages"] or ()),
                    "output": job.output if case in UNTOUCHED else None,
                }
            assert not OUR_ERRORS.findall(site.galaxy.log)
            return found


@pytest.fixture(scope="module")
def alone():
    return baseline("killed_uploads", do_the_work)


@pytest.fixture(scope="module")
def ours(alone):
    return do_the_work(with_us=True)


@pytest.fixture(scope="module")
def retried():
    return do_the_work(with_us=True, cases=UNTOUCHED)


def test_on_galaxy_alone_each_kill_comes_at_the_step_that_is_meant(alone):
    whole = len(rows("six0"))
    assert [each.rpartition(" in ")[2] for each in alone["folder_of_six"]["bytes"]] == (
        ["jobs_directory"] * 3 + ["the site"] * 3
    )
    assert f"back: {whole // 2} bytes in 0 gzips, in uploads" in alone["copying_back"]["bytes"]
    assert f"twice: {len(rows('twice'))} bytes in 1 gzips, in uploads" in alone["gzip_in_a_gzip"]["bytes"]
    assert alone["from_ftp"]["bytes"]
    assert not any(each.endswith("in ftp") for each in alone["from_ftp"]["bytes"])


@pytest.mark.parametrize("case", [each.__name__ for each in USED_UP])
def test_a_job_that_changed_its_input_fails_with_its_bytes_where_galaxy_alone_leaves_them(alone, ours, case):
    assert ours[case]["end"] == ["error", 1]
    assert ours[case]["bytes"] == alone[case]["bytes"]
    assert "may already have moved or changed its input" in ours[case]["messages"]


@pytest.mark.parametrize(("case", "name"), [(case.__name__, name) for case, name in UNTOUCHED.items()])
def test_a_job_whose_input_is_untouched_is_retried_and_has_all_of_it(retried, case, name):
    assert (retried[case]["end"], retried[case]["output"]) == (["ok", 2], rows(name).decode())


def test_uploads_that_are_in_flight_at_an_upgrade_keep_their_bytes_and_no_extra_copy(tmp_path):
    release = runnable_release(RELEASE_WITH_LINKS, tmp_path / "release")
    options = {"more_rules": [HERE / "gate.yml"], "env": {"PYTHONPATH": str(release)}, "cleanup_job": "never"}
    with running_site(UPLOAD, with_us=True, **options) as site:
        galaxy, data = site.galaxy, site.galaxy.folder / "data"
        site.new_history("uploads")
        with file_present(galaxy.folder / "gate"):
            with file_present(site.folder / "kill"):
                wait_for_retry(galaxy, waiting := fetch_from_a_browser(site, "waiting"))
            with site.holding() as wait_until_held:
                running = fetch_from_a_browser(site, "running")
                wait_until_held()
                galaxy.kill()
        assert len(files_in(data, "**/tpv_oom_sources/0")) == 2

        release.rename(tmp_path / "uninstalled")
        galaxy.start()
        assert (waiting.wait().state, waiting.output) == ("ok", rows("waiting").decode())
        assert running.wait().state == "error"  # The local runner fails what it was running.
        # Galaxy never cleans up after that job, so its link stays, beside the file itself.
        [link] = files_in(data, "**/tpv_oom_sources/*")
        assert link.samefile(link.parents[1] / "working" / "gxupload_0")
        assert any(each.startswith(f"running: {len(rows('running'))} bytes") for each in payloads({"data": data}))
