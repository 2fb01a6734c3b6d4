"""Learn from finished jobs how much memory the next one should start with."""
