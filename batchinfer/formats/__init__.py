"""Saved models to and from a program and its scope."""
