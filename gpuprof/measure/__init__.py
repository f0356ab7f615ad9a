"""Measuring, into records."""
