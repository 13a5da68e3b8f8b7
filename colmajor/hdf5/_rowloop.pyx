# cython: language_level=3
"""The classic way into column-major memory, on the HDF5 C API: one hyperslab read for each row.

Linking libhdf5 would put a second copy of it into the process, which would answer h5py's
identifiers with other datasets. So we call the very functions that h5py calls, through the table
in which its Cython modules share them.
"""

from cpython.exc cimport PyErr_CheckSignals
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid
from libc.stdint cimport int64_t, uint64_t

ctypedef int64_t hid_t
ctypedef uint64_t hsize_t

cdef enum:
    H5S_SELECT_SET = 0
    H5P_DEFAULT = 0

# h5py's wrappers turn an error into a Python exception and return -1.
ctypedef int (*select_t)(hid_t, int, hsize_t *, hsize_t *, hsize_t *, hsize_t *) except -1
ctypedef int (*read_t)(hid_t, hid_t, hid_t, hid_t, hid_t, void *) except -1

cdef select_t H5Sselect_hyperslab = NULL
cdef read_t H5Dread = NULL


def bind(table):
    """Take the functions from h5py's table. It is private, so return False if it has changed."""
    global H5Sselect_hyperslab, H5Dread
    cdef void *select = look_up(
        table.get("H5Sselect_hyperslab"),
        b"herr_t (hid_t, H5S_seloper_t, hsize_t *, hsize_t *, hsize_t *, hsize_t *)",
    )
    cdef void *read = look_up(
        table.get("H5Dread"), b"herr_t (hid_t, hid_t, hid_t, hid_t, hid_t, void *)"
    )
    if not (select and read):
        return False
    H5Sselect_hyperslab, H5Dread = <select_t>select, <read_t>read
    return True


cdef void *look_up(capsule, const char *signature):
    if not PyCapsule_IsValid(capsule, signature):
        return NULL
    return PyCapsule_GetPointer(capsule, signature)


def read_rows(
    hid_t dataset, hid_t item_type, hid_t file_space, hid_t memory_space, unsigned char[::1] data,
    hsize_t num_rows, hsize_t num_columns, hsize_t offset_x, hsize_t offset_y,
):
    """`memory_space` is `data` as one long line of slots. The caller holds h5py's lock."""
    cdef hsize_t row
    cdef hsize_t[2] file_start = [offset_x, offset_y]
    cdef hsize_t[2] file_count = [1, num_columns]
    if not H5Dread:
        raise RuntimeError("bind() has not succeeded")

    for row in range(num_rows):
        # In the file: one row.
        file_start[0] = offset_x + row
        H5Sselect_hyperslab(file_space, H5S_SELECT_SET, file_start, NULL, file_count, NULL)
        # In memory: start at slot `row`, stride `num_rows`, count `num_columns`.
        H5Sselect_hyperslab(memory_space, H5S_SELECT_SET, &row, &num_rows, &num_columns, NULL)
        H5Dread(dataset, item_type, memory_space, file_space, H5P_DEFAULT, &data[0])
        PyErr_CheckSignals()
