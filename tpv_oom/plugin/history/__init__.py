"""Everything that reads Galaxy's database. Nothing here writes to it, or imports Galaxy."""
