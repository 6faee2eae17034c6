baton_add_module(data USES core LINKS baton_hdf5_headers ZLIB::ZLIB PkgConfig::deflate)
