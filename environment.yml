# From the top of a clone:  conda env create -f environment.yml && conda activate colmajor
# On Windows, the modules are compiled only if Microsoft's C++ Build Tools are there.
name: colmajor
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11
  - c-compiler
  - cython>=3.0.11
  - setuptools>=77
  - numpy>=2.0
  - h5py>=3.11
  - python-lmdb>=1.8.1
  - python-isal>=1.6
  - lazy-loader>=0.4
  - ml_dtypes>=0.5
  - msgpack-python>=1.0
  - tqdm>=4.66
  - pooch>=1.8
  - jupyterlab>=4.2
  - matplotlib-base>=3.9
  - pillow>=10.1
  - psutil>=5.9
  - pygments>=2.15
  - ipython>=8.13
  - ipywidgets>=8.1
  - anywidget>=0.9.13
  - nbformat>=5.10
  - nbconvert-core>=7.16.5
  - beautifulsoup4>=4.13
  - nbval>=0.11
  # The optional parts
  - plyvel>=1.5.1
  - hdf5plugin>=4.4
  - imagecodecs>=2026.3.6
  - dask-core>=2024.8
  - distributed
  - zarr>=3.1.6
  # The tests
  - pytest>=8.4
  - pytest-xdist
  - hypothesis
  - protobuf>=5
  - safetensors>=0.5
  - xarray>=2025.7.1
  - netcdf4>=1.7.3
  - tensorstore>=0.1.70
  - scipy>=1.13
  - anndata>=0.12.10
  - pytables>=3.10
  - nibabel>=5.3
  - astropy>=6.1
  - mrcfile>=1.5.1
  - pyarrow>=17
  - pip
  - pip:
      - deflate>=0.9  # conda-forge lacks it
      - py-landlock>=0.1.1; sys_platform == "linux"
      - pyseccomp>=0.1.2; sys_platform == "linux"
      - --editable .
