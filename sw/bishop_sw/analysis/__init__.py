"""What spikes cost in bundles, operations and energy."""
