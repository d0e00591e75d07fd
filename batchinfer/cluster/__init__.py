"""Ray: the pool of actors and job submission."""
