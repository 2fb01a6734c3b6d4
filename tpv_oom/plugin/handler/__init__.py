"""`failure` handles a failed attempt, and `pickup` starts its retry. Both move a job through `phases`."""
