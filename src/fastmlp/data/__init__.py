"""Training data in memory, on disk or on a Dask cluster.

Only this package and the engines depend on where the rows are stored.
"""
