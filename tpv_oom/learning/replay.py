"""Moved to scoring.py."""

from tpv_oom.learning.scoring import LEARNER, RAISED_ONLY, SITE, Replay, Score

__all__ = ["LEARNER", "RAISED_ONLY", "SITE", "Replay", "Score"]
