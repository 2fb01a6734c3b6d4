"""Keep the signs that can have ended the job: the error that ended it outweighs what came before."""

from __future__ import annotations

from tpv_oom.diagnosis.sightings import ENDING_LINES, MESSAGE_LINES, SHORTAGES, MarkedStream, Sighting
from tpv_oom.diagnosis.signs import SignKind, Signs

_FAULTS = (SignKind.LOOKALIKE, SignKind.CRASH)
_ERRORS = (SignKind.UNRELATED, SignKind.ERROR)


def standing_sightings(text: str, signs: Signs) -> list[Sighting]:
    """Return what a cleaned stream shows and its other lines do not explain away, last line first."""
    stream = MarkedStream(text, signs)
    sightings = stream.sightings()
    restart = max((each.line_number for each in sightings if each.kind is SignKind.RESTART), default=-1)
    sightings = [each for each in sightings if each.line_number > restart]
    return [each for each in reversed(sightings) if not _explained_away(each, sightings, stream)]


def ends_in_error(sightings: list[Sighting]) -> bool:
    """Return whether a stream's last lines hold an error that is no shortage."""
    return any(each.at_the_end and each.kind in (*_FAULTS, *_ERRORS) for each in sightings)


def _explained_away(sighting: Sighting, sightings: list[Sighting], stream: MarkedStream) -> bool:
    def around(lines_before: int, lines_after: int, *kinds: SignKind) -> list[Sighting]:
        first, last = sighting.line_number - lines_before, sighting.line_number + lines_after
        return [other for other in sightings if other.kind in kinds and first <= other.line_number <= last]

    def outlived_until(*kinds: SignKind) -> bool:
        later = around(0, rest, *kinds)
        return bool(later) and stream.made_progress(sighting.line_number, later[-1].line_number)

    rest = len(stream.lines)
    if sighting.kind is SignKind.SIGKILL:
        # Launchers kill the other workers once one has died of something else.
        return bool(around(ENDING_LINES, ENDING_LINES, *_FAULTS)) or outlived_until(SignKind.UNRELATED)
    if sighting.kind not in SHORTAGES:
        return False
    if around(MESSAGE_LINES, rest, SignKind.LOOKALIKE):
        return True
    message = range(max(0, sighting.line_number - MESSAGE_LINES), sighting.line_number)
    if any(stream.shows(SignKind.USAGE, number) for number in message):
        return True
    on_gpu = sighting.kind is SignKind.GPU_MEMORY
    if sighting.tentative:
        if around(ENDING_LINES, rest, *_FAULTS, SignKind.UNRELATED):
            return True
        errors = around(0, rest, SignKind.ERROR)
        # GPU libraries warn of a full device, and then fail without saying why.
        if on_gpu and any(stream.shows(SignKind.ON_GPU, error.line_number) for error in errors):
            return False
        return bool(errors) or not sighting.at_the_end
    # Errors follow a real shortage too, so only one with a cause of its own counts, and only if the job outlived it.
    if not stream.shows(SignKind.ERROR, sighting.line_number) and around(0, rest, SignKind.UNRELATED):
        return True
    other_limits = (SignKind.HOST_MEMORY, SignKind.SIGKILL, SignKind.WALLTIME) if on_gpu else ()
    return outlived_until(SignKind.UNRELATED, *other_limits)
