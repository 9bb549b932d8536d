"""SSMProbe (arXiv 2605.00915): learns an order for a frozen backbone's tokens, and measures it."""
