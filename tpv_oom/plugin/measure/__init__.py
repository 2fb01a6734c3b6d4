"""What a job records of itself as it runs: the shell lines that write it, and the reading of them."""
