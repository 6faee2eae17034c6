baton_add_module(session USES checkpoint data LINKS MPI::MPI_CXX)
target_link_libraries(baton_session_headers INTERFACE Boost::serialization)
