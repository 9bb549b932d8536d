"""Number formats that every config shares."""

WEIGHT_BITS = 8
NIBBLE_BITS = 4
STREAM_BITS = 16
MEMBRANE_BITS = 18
"""Two bits above the stream, and still one port of an 18-bit multiplier."""
MULTIPLIER_BITS = 16
BIAS_BITS = 18
DECAY_BITS = 16
LOGIT_FRACTION_BITS = 8
"""Of the logits that the token selector scores."""
UNCERTAINTY_BITS = 12
MAX_SCORED_STEPS = 32
MAX_SCORED_CLASSES = 2000
SCORE_BITS = 19
"""Holds a token's score over the most steps, with a sign bit."""
MAX_QUERY_WORDS = 128
"""Time chunks x spike words of one query."""
SHIFTS = (4, 10, 16, 22)
"""Four choices cost one multiplexer in place of a barrel shifter, and leave a multiplier ten
significant bits. Weights are rounded against the rounded multiplier, so that loses nothing."""
