"""The engine for a dataset whose inputs are sharded over the workers of a Dask cluster."""
