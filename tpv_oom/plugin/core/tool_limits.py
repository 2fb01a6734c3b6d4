"""Pass a retry's memory on to its tool, through `GALAXY_MEMORY_MB` and Java's heap."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import replace

from tpv_oom.plugin.core.causes import Cause
from tpv_oom.plugin.core.record import Attempt, FailedAttempt, Record
from tpv_oom.plugin.core.sizes import format_gb

_MB = 1024**2
_HEAP_OPTION = re.compile(r"(?:-Xmx|-XX:MaxHeapSize=)(\d{1,15})([kKmMgGtT]?)\b")
# Java needs memory beside its heap, for classes, threads and its collector. It reserves far more than it uses.
_HEAP_SHARE = 0.85
_LEAST_REST_MB = 128
_LEAST_VIRTUAL_REST_MB = 3072
_NOTICE = "Picked up _JAVA_OPTIONS: "


def heap_option(texts: Iterable[str]) -> str | None:
    """Return the option that sets the largest Java heap. Within each text only the last counts, as in Java."""
    options = ([each[0] for each in _HEAP_OPTION.finditer(text)] for text in texts)
    return max((each[-1] for each in options if each), key=_size_mb, default=None)


def with_heap(record: Record, attempt: Attempt) -> Attempt:
    """Return a retry with the heap that it gets, if an earlier attempt died of a full one."""
    full = [each.given for each in record.failures if each.heap_was_full]
    if not (full and attempt.mem_gb):
        return attempt
    size_mb, last = attempt.mem_gb * 1024, record.failures[-1]
    rest_mb = _LEAST_VIRTUAL_REST_MB if "vmem" in (attempt.request or "") else _LEAST_REST_MB
    heap_mb = int(max(min(size_mb * _HEAP_SHARE, size_mb - rest_mb), size_mb / 2))
    if not last.heap_was_full and last.given.heap_mb and last.given.mem_gb:
        heap_mb = min(heap_mb, int(last.given.heap_mb * attempt.mem_gb / last.given.mem_gb))
    sites_mb, full_mb = _size_mb(attempt.site_heap), full[-1].heap_mb or _size_mb(full[-1].site_heap)
    if (full_mb and sites_mb > full_mb) or heap_mb <= sites_mb <= size_mb:
        heap_mb = sites_mb
    return replace(attempt, heap_mb=heap_mb, raised=f"Java's heap to {format_gb(round(heap_mb / 1024, 2))}")


def has_a_larger_heap(attempt: Attempt, failure: FailedAttempt) -> bool:
    """Return whether a retry's heap is clearly larger than the one that was full can have been."""
    had_mb = max(failure.given.heap_mb or _size_mb(failure.given.site_heap), (failure.need_bytes or 0) / _MB)
    return failure.heap_was_full and (attempt.heap_mb or 0) > had_mb * 1.25


def ignored_its_heap(failure: FailedAttempt) -> bool:
    """Return whether an attempt's heap was full while it held less than half of the heap that it was given."""
    heap_mb = failure.given.heap_mb
    if not (failure.heap_was_full and heap_mb and failure.need_bytes):
        return False
    # One huge array fails with little memory held. Java's notice then shows that it had the heap.
    was_taken = _size_mb(heap_option(re.findall(f"{_NOTICE}.*", failure.stderr_tail))) == heap_mb
    return failure.need_bytes < heap_mb * _MB / 2 and not was_taken


def memory_statement(record: Record) -> str | None:
    """Return the command that tells a retry its size, unless the site does or Galaxy can ask the scheduler.

    It runs before Galaxy's own statement, which derives the size for each slot and applies any overhead.
    """
    if Cause.MEMORY not in record.causes or not (record.current and record.current.mem_gb):
        return None
    is_set = "${GALAXY_MEMORY_MB-}${GALAXY_MEMORY_MB_PER_SLOT-}${SGE_HGR_h_vmem-}"
    slurm_tells = "${SLURM_JOB_ID:+$(command -v scontrol)}"
    return f'[ -n "{is_set}{slurm_tells}" ] || export GALAXY_MEMORY_MB={int(record.current.mem_gb * 1024)}'


def heap_statement(attempt: Attempt) -> str:
    """Return the command that sets the heap in the tool's own shell, which is inside any container.

    `_JAVA_OPTIONS` outranks Java's command line, and its last -Xmx wins. Where the site's own option is the one
    to use, it is added only if it has not arrived.
    """
    option = f"-Xmx{attempt.heap_mb}m"
    sites = attempt.site_heap if _size_mb(attempt.site_heap) == attempt.heap_mb else option
    export = f'export _JAVA_OPTIONS="${{_JAVA_OPTIONS:+$_JAVA_OPTIONS }}{option}"'
    return f'case "${{_JAVA_OPTIONS-}}" in *{sites}*) ;; *) {export} ;; esac;\t'  # Galaxy would strip a final "; ".


def java_notice(attempt: Attempt) -> str:
    """Return a pattern, for both Python and sed, of the line that `heap_statement` makes Java write to stderr."""
    return f"^{_NOTICE}.*-Xmx{attempt.heap_mb}m.*"


def _size_mb(option: str | None) -> int:
    match = _HEAP_OPTION.fullmatch(option or "")
    return int(int(match[1]) * 1024 ** "bkmgt".index(match[2].lower() or "b") / _MB) if match else 0
