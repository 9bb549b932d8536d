"""The spike generator: from partial sums to spikes."""
