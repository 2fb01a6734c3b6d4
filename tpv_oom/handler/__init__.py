"""The Galaxy side. docs/architecture.md follows a failure through these modules."""
