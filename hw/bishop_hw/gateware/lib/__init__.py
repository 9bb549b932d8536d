"""Parts that any unit may use: logic, loops, RAMs, streams and accumulators."""
