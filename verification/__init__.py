"""The long checks behind docs/results/verification.md. Their quick forms run as tests."""
