"""The list of formats, and the tools that are written once for all of them. Internal."""

__all__: list[str] = []
