"""Operations, regimes, dtypes, precision and errors."""
