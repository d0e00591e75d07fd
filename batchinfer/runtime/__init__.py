"""Runs a compiled model."""
