"""Why an attempt failed, and whether its result is damaged. Start with `judge`. Nothing here imports Galaxy or TPV."""
