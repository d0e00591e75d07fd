"""Pre- and post-processing around models."""
