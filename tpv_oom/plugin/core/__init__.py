"""The decisions, as plain functions and frozen records. Nothing here imports Galaxy or TPV."""
