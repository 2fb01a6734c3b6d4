"""What the work left on a server, with nothing in it that differs by chance between two servers."""

import gzip
import hashlib
import json
import re
import tarfile
from collections import Counter
from uuid import UUID

import pytest
from support.galaxy import query

OUR_ERRORS = re.compile(r"^tpv_oom\S* (?:ERROR|CRITICAL) .*", re.MULTILINE)
ABSENT = "(absent)"
# Everything else that Galaxy's API tells is compared.
BY_CHANCE = re.compile(r"(?!tool_id$)(.*_)?(id|ids|uuid|url|time)|creating_job|job_metrics")
SETS = ("elements_datatypes",)
ENCODED_ID = re.compile(r"\b[0-9a-f]{16}\b")
UUID_TEXT = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
CHANCE_TEXT = [
    (r"'[A-Za-z0-9+/]{40,}=*'", "<a path in base64>"),
    (r"^[0-9a-f]{32}$", "<uuid>"),
    (r"(/data/tmp/\w+_)\w{8}\b", r"\1<temporary>"),
    (r"/tmp\w{8}\b", "/<temporary>"),
    (r"/jobs_directory/\d+/\d+", "/jobs_directory/<job>"),
    (r"/[0-9a-f]/[0-9a-f]/[0-9a-f]/", "/"),
    (r"\d\d/\d\d/\d{4} \d\d:\d\d:\d\d", "<time>"),
    (r"(Date=|Started: )\w{3} \w{3} [ \d]\d \d\d:\d\d:\d\d \d{4}", "<time>"),
    (r"\S+: line \d+: +\d+ Killed +redis-server.*\n?", ""),  # Bash says this only if it is still there to see it.
    (r"CPU time [\d.]+", "<time>"),
]


def differences(galaxys, ours, place=""):
    if isinstance(galaxys, list) and isinstance(ours, list) and len(galaxys) == len(ours):
        galaxys, ours = dict(enumerate(galaxys)), dict(enumerate(ours))
    if isinstance(galaxys, dict) and isinstance(ours, dict):
        for key in sorted({*galaxys, *ours}):
            yield from differences(galaxys.get(key, ABSENT), ours.get(key, ABSENT), f"{place} > {key}")
    elif galaxys != ours:
        yield f"{place}\n    alone:   {galaxys!r}\n    with us: {ours!r}"


def assert_equal(galaxys, ours):
    if found := list(differences(galaxys, ours)):
        pytest.fail("\n".join(found), pytrace=False)


class Results:
    """Reads a site whose work is done. Jobs and datasets are named after their place in their history."""

    def __init__(self, site):
        self._site = site
        self._last_job_id = site.settle()
        self._histories = {each["name"]: each["id"] for each in site.api("GET", "histories")}
        self._datasets = dict(self._named(self._contents("dataset"), "{hid} {extension}"))
        self._jobs = dict(self._named(self._jobs_in_order(), "{tool_id}"))
        self._names_by_id = {dataset["id"]: name for name, dataset in self._datasets.items()}
        self._names_by_uuid = self._stored_names()

    def as_dict(self):
        data = self._site.galaxy.folder / "data"
        collections = self._named(self._contents("dataset_collection"), "{hid}")
        return {
            "jobs": {name: self._job(job) for name, job in self._jobs.items()},
            "datasets": {name: self._plain(dataset) for name, dataset in self._datasets.items()},
            "collections": {name: self._plain(collection) for name, collection in collections},
            "disk usage": {"user": self._site.api("GET", "users/current")["total_disk_usage"]},
            "object store": self._files(data / "objects"),
            "jobs directory": self._job_files(data / "jobs_directory"),
            "file source": self._files(self._site.folder / "share"),
        }

    def runs(self):
        """How often each job's tool ran. An imported job is left out, as it ran elsewhere."""
        ran_here = {name: job for name, job in self._jobs.items() if not name.startswith("imported")}
        return {name: self._site.runs_of(job["number"]) for name, job in ran_here.items()}

    def _contents(self, kind):
        for history, history_id in self._histories.items():
            path = f"histories/{history_id}/contents"
            for item in self._site.api("GET", f"{path}?v=dev&order=hid-asc"):
                if item["history_content_type"] == kind:
                    yield history, self._site.api("GET", f"{path}/{kind}s/{item['id']}")

    def _jobs_in_order(self):
        histories = {history_id: name for name, history_id in self._histories.items()}
        for (number,) in query(
            self._site.galaxy, "SELECT id FROM job WHERE id != :last ORDER BY id", last=self._last_job_id
        ):
            encoded = self._site.api("GET", f"configuration/encode/{number}")["encoded_id"]
            job = self._site.api("GET", f"jobs/{encoded}?full=true")
            yield histories.get(job["history_id"], "no history"), {**job, "number": number}

    @staticmethod
    def _named(items, template):
        seen = Counter()
        for history, item in items:
            name = f"{history}: {template.format_map(item)}"
            seen[name] += 1
            yield name if seen[name] == 1 else f"{name} ({seen[name]})", item

    def _stored_names(self):
        """Name each row that may own a file in the store."""
        galaxy = self._site.galaxy
        names = {str(UUID(uuid)): "no history's dataset" for (uuid,) in query(galaxy, "SELECT uuid FROM dataset")}
        names |= {dataset["uuid"]: name for name, dataset in sorted(self._datasets.items())}
        owners = """SELECT file.uuid, file.name, dataset.uuid FROM metadata_file AS file
            LEFT JOIN history_dataset_association AS hda ON hda.id = file.hda_id
            LEFT JOIN dataset ON dataset.id = hda.dataset_id"""
        for uuid, name, owner in query(galaxy, owners):
            names[str(UUID(uuid))] = f"{name} of {owner and names[str(UUID(owner))]}"
        return names

    def _job(self, job):
        datasets = {
            side: {name: self._names_by_id.get(each["id"]) for name, each in job[side].items()}
            for side in ("inputs", "outputs")
        }
        params = {name: json.loads(value or "null") for name, value in job["params"].items()}
        return self._plain({**job, **datasets, "params": params, "number": None})

    def _plain(self, value):
        if isinstance(value, dict):
            kept = {key: self._plain(each) for key, each in value.items() if not BY_CHANCE.fullmatch(key)}
            return {key: sorted(each) if key in SETS else each for key, each in kept.items()}
        if isinstance(value, list):
            return [self._plain(each) for each in value]
        return self._text(value) if isinstance(value, str) else value

    def _text(self, text):
        text = text.replace(str(self._site.galaxy.folder), "<galaxy>").replace(str(self._site.folder), "<site>")
        for pattern, name in CHANCE_TEXT:
            text = re.sub(pattern, name, text)
        text = UUID_TEXT.sub(lambda found: f"<{self._names_by_uuid.get(found[0], 'no row')}>", text)
        return ENCODED_ID.sub("<id>", text)

    def _files(self, folder):
        """Describe each file, and each folder of extra files. Several files can get one name."""
        found = {}
        for path in folder.rglob("*"):
            if not path.is_dir() or "dataset_" in str(path):
                found.setdefault(self._text(str(path)), []).append(self._content(path))
        return {name: sorted(contents) for name, contents in found.items()}

    def _content(self, path):
        if path.is_dir():
            return "a folder"
        content = path.read_bytes()
        if content.startswith(b"\x1f\x8b") and tarfile.is_tarfile(path):  # An exported history has times and ids.
            with tarfile.open(path) as archive:
                return f"an archive of {sorted(re.sub('[0-9a-f]{16}', '<id>', name) for name in archive.getnames())}"
        content = gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content
        text = self._text(content.decode("latin-1"))
        return f"{hashlib.sha256(text.encode()).hexdigest()[:16]}, starting {text[:60]!r}"

    def _job_files(self, folder):
        """List all that belongs to a job. The folders that jobs share, such as 000, belong to none."""
        names = {str(job["number"]): name for name, job in self._jobs.items()}
        found = {}
        for path in folder.rglob("*"):
            where, number, rest = re.fullmatch(r"(\D*(?:000/?)?)(\d*)(.*)", str(path.relative_to(folder))).groups()
            if number != str(self._last_job_id) and (number or not path.is_dir()):
                found[self._text(f"{where}<{names.get(number)}>{rest}")] = "a folder" if path.is_dir() else "a file"
        return found
