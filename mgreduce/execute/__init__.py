"""Run any aggregation: in memory, or as a Dask graph of batches, merges and passes."""
