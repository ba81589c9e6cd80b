import sys, warnings
from dask.array import from_array, sum
warnings.simplefilter("ignore")
x = from_array([1e17, 3, -1e17, 5], 2)
