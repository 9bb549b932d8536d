"""A network as a graph of operations in real numbers, which a model file can hold without code."""
