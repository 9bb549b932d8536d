"""The IP core in a LiteX SoC.

`core` and `designs` import LiteX, which is an extra. The rest run it in a process of its own, since
it takes over the logging, the standard output and the working folder.
"""
