baton_add_module(checkpoint USES core LINKS baton_hdf5_headers)
