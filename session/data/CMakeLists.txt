baton_add_module(data USES core LINKS baton_hdf5_headers ZLIB::ZLIB PkgConfig::deflate
  PkgConfig::lzf PkgConfig::zip Boost::headers)
