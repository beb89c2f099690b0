"""What the cost of a kernel or a transfer assumes. `calibrate` does not change these."""

FEW_ROWS_TILE_COLUMNS = (32, 128, 256)
"""The widths of a tile that is just high enough for a matmul's rows. A few shapes stand for a library's many."""
MANY_ROWS_TILES = ((128, 64, False), (128, 128, False), (256, 128, True), (256, 256, True), (512, 256, True))
"""The rows and columns of the tiles of a larger matmul, and whether a pair of SMs shares each."""
K_SPLITS = (1, 2, 4)
"""A matmul whose tiles would leave SMs idle may cut K among this many."""
SM_FILLING_TILE = 128
"""A kernel is taken to keep one SM from other kernels for each square tile of this side in its output."""
ACCUMULATES_IN_REGISTERS = ("hopper",)
"""The presets without TMEM. There the warps that multiply also hold the sums, so the timed kernels are taken to run
their softmax in turn with the products. That loss counts as fitted time, since better kernels avoid it."""
DESCRIPTOR_TILE = 128
"""The side of the square tile by which a grouped matmul's visits to descriptors are counted."""
TIMED_GEMM_DTYPES = ("bf16", "fp8", "fp8_block", "nvfp4")
"""The tables time dense matmuls in these. Any other dtype borrows the constants of one of them."""
TIMED_EXPERT_DTYPES = (*TIMED_GEMM_DTYPES, "w4a16_mxfp4", "w4a8_mxfp4_mxfp8")
"""The tables time experts in these."""

ATTENTION_TILE = 128
"""The queries of a prefill tile, and the keys by which its diagonal advances: the usual size of fused attention."""
NARROW_DECODE_ROWS = 16
"""The query rows of a tile in the decode kernel for small groups, which serves up to two tiles' worth."""
WIDE_DECODE_ROWS = 64
"""The query rows of a tile in the decode kernel for larger groups."""
LARGEST_HEAD_GROUP = 2 * NARROW_DECODE_ROWS
"""With more query heads for each KV head than two narrow tiles hold, each head reads the cache alone."""
L2_EDGE_EXPONENT = 4
"""A cache that outgrows L2 leaves it quickly. The edge is smooth so that a fit can find where it lies."""

SCAN_CHUNK_TOKENS = 64
"""A prefill scan works on chunks of this length by matmuls, and passes the state between them."""
SCAN_KERNELS = 5
"""A chunked scan launches a kernel for each of its phases, where a decode scan launches one."""
SCAN_MEMORY_PASSES = 4
"""Those kernels move a head's inputs and outputs, or as much of their own, through memory about this often."""
INDEX_TILE_ROWS = 128
"""The rows of a tile in the kernel that scores a prompt's keys: all the index heads of a few queries."""
INDEX_VECTOR_OPERATIONS = 2
"""Each head's score passes a ReLU, and a multiply-add into the sum over the heads."""
TOP_K_PASSES = 2
"""A radix top-k reads the scores once for a histogram, and once to pick from them."""
FUSED_NORM_SHARE = 0.5
"""An all-reduce that also adds and normalises needs only the residual's read and write: half of that traffic."""

STREAM_SHARE = 0.85
"""The share of a link's rate that one long stream gets, after headers and flow control."""
TRANSFER_LAUNCH_S = 2e-6
"""No table times a point-to-point copy, so it pays a round figure for what software adds to a kernel."""

LEAST_POPULARITY_SPAN = 2
"""The least ln(tokens) over which experts' popularities spread, since a few tokens still route unevenly."""
LEAST_POPULARITY_VARIANCE = 0.2
"""The least variance of an expert's popularity, over its squared mean. The formula gives 0 at the least span."""
NORMAL_MAXIMUM_SCALE = 0.82
"""The largest of n normal draws is taken to lie this many deviations above their mean:

    sqrt(2 ln n) x (1 - 1/n)^2 x NORMAL_MAXIMUM_SCALE + NORMAL_MAXIMUM_OFFSET / n

The root alone holds only for a huge n. For 2, 8 and 64 draws the formula gives 0.40, 1.32 and 2.30, and the true means
are 0.56, 1.42 and 2.34."""
NORMAL_MAXIMUM_OFFSET = 0.32
"""This lifts that formula for a few draws."""
POPULARITY_SHAPE = 1
"""In a step, tokens choose independently among experts whose popularities are gamma-distributed with this
shape. An infinite one would be uniform routing."""
UNFORESEEN_POPULARITY_SHARE = 0.25
"""A load balancer places experts by their past loads. This share of the variance of their popularity remains."""
