"""A cocotb bench for each unit alone. `run.run_unit` starts one on some cases.

`workloads`, `unfoldings`, `firings` and `layers` make the cases. Only they import torch, so the
simulator's own Python starts without it.
"""
