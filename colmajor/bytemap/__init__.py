"""What the bytes of a file mean, in no one format. Private: use the names in `colmajor`."""

__all__: list[str] = []
