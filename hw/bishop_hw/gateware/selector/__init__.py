"""The token selector: Uncert's scores and the best K."""
