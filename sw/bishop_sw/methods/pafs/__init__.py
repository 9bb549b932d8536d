"""Fits PAFS: a small head on the host that makes an event model robust to faults of timing."""
