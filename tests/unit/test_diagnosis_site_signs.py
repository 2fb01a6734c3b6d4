"""A site's own signs and `memory_regex`."""

import pytest

from tpv_oom.plugin.core.errors import InputError
from tpv_oom.plugin.core.record import Cause
from tpv_oom.plugin.diagnosis.facts import AttemptFacts
from tpv_oom.plugin.diagnosis.judge import judge
from tpv_oom.plugin.diagnosis.signs import compile_site_pattern, load_signs

ROW = "Our assembler:\n  memory: ['table is full']\n"


@pytest.fixture
def signs_file(tmp_path):
    return tmp_path / "signs.yml"


def with_regex(output, *patterns):
    return judge(AttemptFacts(tool_streams=(output,)), patterns=[compile_site_pattern(p) for p in patterns])


@pytest.mark.parametrize(
    ("kind", "output", "cause"),
    [
        ("memory", "E42", Cause.MEMORY),
        ("gpu_memory", "E42", Cause.GPU_MEMORY),
        ("on_gpu", "MemoryError\nE42", Cause.GPU_MEMORY),
        ("walltime", "E42", Cause.WALLTIME),
        ("memory_kill", "CUDA out of memory\nE42", Cause.MEMORY),
        ("cancelled", "MemoryError\nE42", Cause.OTHER),
        ("lookalike", "MemoryError\nE42", Cause.OTHER),
        ("stopped", "E42\nKilled", Cause.OTHER),
        ("restart", "MemoryError\nE42", Cause.OTHER),
        ("unrelated", "out of memory\nE42", Cause.OTHER),
        ("error", "Warning: out of memory\nE42", Cause.OTHER),
        ("recovery", "MemoryError\nE42\nError: no input", Cause.OTHER),
        ("progress", "MemoryError\nE42\nKeyError: 7", Cause.OTHER),
        ("ignore", "E42: MemoryError", Cause.OTHER),
    ],
)
def test_a_site_can_add_each_kind_of_sign(signs_file, kind, output, cause):
    signs_file.write_text(f"Ours:\n  {kind}: '^e42.*'\n")
    failure = AttemptFacts(tool_streams=(output,))
    assert judge(failure, load_signs([signs_file])).cause is cause
    assert judge(failure).cause is not cause


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_is_read(signs_file, encoding):
    signs_file.write_text(ROW, encoding=encoding, newline="\r\n")
    assert judge(AttemptFacts(tool_streams=("table is full",)), load_signs([signs_file])).cause is Cause.MEMORY


def test_a_repeated_row_adds_to_the_first(signs_file):
    signs_file.write_text(ROW + "Our assembler:\n  memory: [4242]\n")
    signs = load_signs([signs_file])
    assert {judge(AttemptFacts(tool_streams=(text,)), signs).cause for text in ("table is full", "4242")} == {
        Cause.MEMORY
    }


def test_a_row_can_be_an_alias_under_any_name(signs_file):
    signs_file.write_text("Ours: &ours {memory: ['table is full']}\n<<: *ours\n")
    assert judge(AttemptFacts(tool_streams=("table is full",)), load_signs([signs_file])).cause is Cause.MEMORY


def test_an_empty_file_adds_nothing(signs_file):
    signs_file.write_text("# None yet.\n")
    assert load_signs([signs_file]) == load_signs()


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"- table is full\n", "line 1: start each row with a program's name"),
        (b"memory: [full]\n", "line 1: under a program's name"),
        (b"Ours:\n  memroy: [full]\n", "line 2: 'memroy' is not a kind"),
        (b"Ours:\n  memory:\n    - error: full\n", "line 3: .*single quotes"),
        (b"Ours:\n  memory: ['full (']\n", "line 2: .*not a regular expression"),
        (b"Ours:\n  memory:\n", "line 2: .*matches empty output"),
        (b"Ours:\n\tmemory: [full]\n", ":2: .*Indent with spaces"),
        (b"Ours:\n  memory: [\xe9puis\xe9e]\n", "Save it as UTF-8"),
    ],
)
def test_a_mistake_names_the_file_and_the_fix(signs_file, content, complaint):
    signs_file.write_bytes(content)
    with pytest.raises(InputError, match=rf"signs\.yml.*{complaint}"):
        load_signs([signs_file])


def test_a_missing_file_is_named(signs_file):
    with pytest.raises(InputError, match=r"signs\.yml: No such file"):
        load_signs([signs_file])


def test_memory_regex_gives_its_line_as_evidence():
    diagnosis = with_regex("loading\nstep 2: Table is full\nbye", "table is full$")
    assert (diagnosis.cause, diagnosis.evidence) == (Cause.MEMORY, "step 2: Table is full")


@pytest.mark.parametrize("output", ["CUDA out of memory", "Warning: CUDA out of memory"])
def test_memory_regex_does_not_turn_a_full_gpu_into_host_memory(output):
    assert with_regex(output, "out of memory").cause is Cause.GPU_MEMORY


@pytest.mark.parametrize("pattern", ["full (", "*full", "", "full|", ".*", 137, None])
def test_a_bad_memory_regex_is_refused(pattern):
    with pytest.raises(InputError, match=r"^memory_regex: "):
        compile_site_pattern(pattern)


def test_a_runaway_memory_regex_disables_only_itself(caplog):
    assert with_regex("a" * 5000 + "!\ntable is full", "(a|aa)+$", "table is full").evidence == "table is full"
    assert "(a|aa)+$" in caplog.text
