from collections.abc import Sequence

class WireError(ValueError): ...

class Cursor:
    start: int
    payload: int
    end: int
    number: int
    wire_type: int
    value: int
    def __init__(self, message: bytes) -> None: ...
    def step(self) -> bool: ...

def encode(
    channels: int | None,
    height: int | None,
    width: int | None,
    data: bytes | None,
    label: int | None,
    floats: bytes,
    encoded: bool | None,
    unknown: bytes,
) -> bytes: ...
def decode(
    message: bytes,
) -> tuple[
    int | None, int | None, int | None, bytes | None, int | None, bytes, bool | None, bytes
]: ...
def grey_records(
    pixels: memoryview, labels: Sequence[int], first: int, height: int, width: int, transpose: bool
) -> list[tuple[bytes, bytes]]: ...
