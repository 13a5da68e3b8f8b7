import numpy as np
import pytest
from hypothesis import given, strategies as st
from hypothesis.extra import numpy as hnp
from support.npy import noise

from colmajor.storage import File, Flat, InMemory, transfer

ORDERS = st.sampled_from("CF")


@given(
    hnp.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=6),
    st.tuples(ORDERS, ORDERS, ORDERS),
    st.integers(1, 600),
    st.integers(1, 2),
)
def test_through_a_file_in_any_orders(tmp_path, shape, orders, memory, threads):
    array = noise(shape, "<i2").copy(orders[0])
    (tmp_path / "a").write_bytes(b"abc")
    back = np.zeros(shape, ">i4", orders[2])
    with File.open(tmp_path / "a", "r+") as file:
        flat = Flat(file, 3, shape, array.dtype, orders[1])
        transfer(InMemory(array), flat, memory, threads)
        transfer(flat, InMemory(back), memory, threads)
    assert (tmp_path / "a").read_bytes() == b"abc" + array.tobytes(orders[1])
    assert np.array_equal(back, array)


class Chunked(InMemory):
    """Counts how often each chunk is touched."""

    def __init__(self, array, grain):
        super().__init__(array)
        self.grain = grain
        self.touches = np.zeros(-(-np.array(array.shape) // grain), int)

    def touch(self, box):
        sides = zip(box, self.grain, strict=True)
        self.touches[tuple(slice(s.start // n, -(-s.stop // n)) for s, n in sides)] += 1

    def read_into(self, out, box):
        self.touch(box)
        super().read_into(out, box)

    def fill(self, source, box):
        self.touch(box)
        super().fill(source, box)


@pytest.mark.parametrize("wanted", [(1, 200), (200, 1), (16, 16), (7, 30), (200, 200)])
@pytest.mark.parametrize("stored", [(1, 200), (200, 1), (16, 16), (50, 9), (200, 200)])
def test_no_pair_of_grains_is_quadratic(stored, wanted):
    source = Chunked(noise((200, 200), "<i4"), stored)
    target = Chunked(np.zeros((200, 200), "<i4"), wanted)
    transfer(source, target, memory=8000)
    assert np.array_equal(target.array, source.array)
    assert target.touches.max() == 1
    assert source.touches.mean() <= 6
