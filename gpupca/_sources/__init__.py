"""Where data comes from: arrays, sparse matrices, frames, iterators, files and Dask."""
