"""What runs a program: the host's registers, the sequencers and the compute engine's wiring."""
