"""The memory port, the buffers, and the engines that fill, empty and scan them."""
