"""One table of several programs: their accuracy, cycles, area and energy."""
