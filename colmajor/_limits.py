"""How much a file may ask of us. Each limit is far above anything real; past it, FormatError."""

MAX_HEADER_BYTES = 1 << 20  # a .npy header
MAX_RANK = 64  # NumPy's own limit
MAX_NESTING = 32  # dtypes within dtypes, groups within a model
MAX_DECOMPRESSED_BYTES = 16 << 30  # one compressed stream that is unpacked into memory
