"""The one binary grid on which every back end holds its sums.

Limb k has 32 bits and weighs 2**(32 * (k - ORIGIN)). That reaches below 2**-2148, the least
square of a float64, and above 2**2112, the sum of 2**64 of the greatest. While it is being added
to, a limb is an int64, which takes 2**31 additions before it must carry.
"""

ORIGIN = 68
LIMBS = 136
DIGIT = 0xFFFFFFFF

# How many limbs each output keeps in place. Either holds float64 values spread over about 2**70.
SUM_DIGITS = 6
SQUARE_DIGITS = 10
CUBE_DIGITS = 12  # for Σwx²

# A product of three float64 within 2**±ORDINARY splits into terms that are float64 too.
ORDINARY = 280

# Σwx² can leave the grid. So terms beyond 2**±NEAR go to two more sums, moved by ORIGIN limbs.
NEAR = 1536
FAR_DIGITS = 4
