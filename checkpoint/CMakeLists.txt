baton_add_layer(checkpoint USES core LINKS HDF5::HDF5)
