"""What `report`, `export` and `replay` work out from Galaxy's database and from traces."""
