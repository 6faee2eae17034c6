baton_add_module(hdf5 USES core)
target_link_libraries(baton_hdf5_headers INTERFACE HDF5::HDF5)
