"""Flags that finishing raises, ORed over all outputs. kernels/output.cuh has the same values."""

EMPTY_MEAN = 1  # a mean of no elements
NO_FREEDOM = 2  # a variance with count <= ddof
NO_EXTREME = 4  # a min or max of no elements
NO_INDEX = 8  # an argmin or argmax of no elements
UNFIT = 16  # a result outside its integer dtype
NO_VALUE = 32  # a missing result in a dtype that has no NaN
WRAPPED = 256  # an integer beyond 64 bits inside a user's reduction
NO_WEIGHT = 512  # a mean of some elements, whose weights add up to zero

# NumPy's floating-point warnings, which are not given for a result on a GPU.
OVERFLOWED = 64  # a finite result that is too large for its dtype
INVALID = 128  # a NaN made from infinities
