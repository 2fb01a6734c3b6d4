"""The TPV side: give a retry, or a job with a history, its memory and a destination that takes it."""
