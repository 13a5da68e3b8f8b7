"""Strides, blocks under a budget, and the copy kernel. Private: use the names in `colmajor`."""

__all__: list[str] = []
