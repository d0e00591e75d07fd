"""The image tasks. Only the driver imports `build`, `dialects`, `graphs`, `names`, `recipes` and `settings`."""

FILE_NAMES = ("inference.yml", "infer_cfg.yml")
"""The files, beside a model, that say how to run it."""
