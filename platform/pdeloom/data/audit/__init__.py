"""Finding what would spoil a result: leakage, bad values and claims that do not hold."""
