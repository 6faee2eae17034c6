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
  - cli11>=2.1
  - eigen
  - fmt>=8
  - icu
  - libboost-devel>=1.74
  - libcurl>=7.66
  - libdeflate
  - liblzf
  - libpng>=1.6.22
  - libzip
  - nlohmann_json>=3.11
  - protobuf-c
  - spdlog>=1.11  # Older builds bring a fmt of their own.
  - tomlplusplus>=3
  - utfcpp
  - xxhash>=0.8
  - zlib
  # For the Python package.
  - python>=3.11
  - pip
  - numpy>=1.24
  - h5py
