"""Load TPV files for the simulator, with TPV's own loader."""
