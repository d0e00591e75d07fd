"""A resumable job: its spec, plan, record and driver."""
