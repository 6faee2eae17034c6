# All that Baton needs, from conda-forge, for a machine where you have no root.
# See docs/guides/installing.md.
name: baton
channels:
  - conda-forge
  - nodefaults
dependencies:
  - c-compiler
  - cxx-compiler
  - cmake>=3.25
  - ninja
  - pkg-config
  - openmpi=5
  - hdf5=2.*=nompi*
  - cli11
  - eigen
  - fmt
  - icu
  - libboost-devel
  - libcurl
  - libdeflate
  - libpng
  - nlohmann_json
  - protobuf-c
  - spdlog>=1.11  # Older builds bring a fmt of their own.
  - tomlplusplus
  - utfcpp
  - xxhash
  - zlib
  # For the Python package.
  - python>=3.11
  - pip
  - numpy
  - h5py
