"""Pure functions over numbers and records."""
