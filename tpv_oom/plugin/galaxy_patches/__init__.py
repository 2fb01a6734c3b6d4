"""What we change in a running Galaxy. `declarations` lists every part of it that we replace or rely on."""
