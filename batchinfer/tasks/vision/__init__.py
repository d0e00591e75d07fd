"""The image tasks. Workers import the steps; `build`, `dialects`, `graphs`, `names` and `settings` are the driver's."""
