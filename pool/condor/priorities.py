"""Priority factors. The negotiator divides cores among accounts in inverse proportion to them."""

NEWCOMER = 4  # cores that an account is taken to be due until the factory has seen it
LEAST = 1e-3  # cores; an account that is due none must still be able to use what others leave


def factor(cores: float) -> int:
    """The priority factor of an account that is due so many cores."""
    return round(1e7 / max(cores, LEAST))
