"""Where data comes from: arrays, sparse matrices, frames, streams, files and Dask.

`inputs` tells the kinds apart. Each kind's file has its `Source`, which a `Scan` reads for a fit,
and the function that answers a transform in kind.
"""
