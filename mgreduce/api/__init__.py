"""NumPy-shaped functions: check the arguments, choose a reduction, hand it on."""
