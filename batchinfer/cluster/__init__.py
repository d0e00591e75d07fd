"""Everything that touches Ray: the pool of actors, and submission to a cluster."""
