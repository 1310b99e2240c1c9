"""Priority factors. The negotiator divides cores among accounts in inverse proportion to them."""

NEWCOMER = 4  # cores that an account is taken to be due until the factory has seen it
LEAST = 1e-3  # cores; with none at all it could not use what the others leave


def factor(cores: float) -> int:
    return round(1e7 / max(cores, LEAST))
