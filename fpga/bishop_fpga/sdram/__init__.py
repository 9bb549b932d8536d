"""An SDR SDRAM controller: a chip of 16 or 32 bits behind a 32-bit `MemoryBus`."""
