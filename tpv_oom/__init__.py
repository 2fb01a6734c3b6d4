"""Retry Galaxy jobs that run out of memory with more. docs/compatibility.md lists the public surface."""
