"""Recognise a file by its content and hand it to its format. Private: use `colmajor`'s names."""

__all__: list[str] = []
