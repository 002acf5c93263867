"""The numbers that tune the CPU path."""

from gpupca._backends.base import DEFAULT_TUNING

HOST_TUNING = DEFAULT_TUNING._replace(block_bytes=64 << 20)  # chosen: room for wide blocks
MEMORY_SHARE = 0.75  # chosen: of the process's memory, for a fit with no limit of its own

CACHE_BYTES = 1 << 20  # chosen: a block of this size stays in one core's cache
SYRK_ROWS = 4096  # measured: rows for one product, from which syrk nears its peak rate
MOST_SYRK_MULTIPLE = 4  # measured: blocks longer than so many times that gain nothing
COLUMNS_PER_MULTIPLE = 192  # measured: wider rows repay a longer block
SUM_CHAIN = 128  # chosen: terms in one running sum of a column

# Measured: the fewest rows for which each kernel's calls cost little beside its arithmetic.
LEAST_SQUARES_ROWS = 32
LEAST_TILE_ROWS = 64
LEAST_APPLY_ROWS = 256
LEAST_PROJECT_ROWS = 1024

LEAST_SHARED_PRODUCT = 1 << 23  # measured: fewer multiplications do not repay waking the workers
TILED_BLOCKS = 64  # chosen: blocks whose products are added up before going to float64
# Measured: broadcasting over rows shorter than this is slow, so that many are taken as one.
SHORT_ROW = 128
LEAST_REGROUPED_ROWS = 1024
