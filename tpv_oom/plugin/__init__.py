"""What runs inside Galaxy. `handler.failure` handles a failed attempt, and `handler.pickup` starts its retry."""
