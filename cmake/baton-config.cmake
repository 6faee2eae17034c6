include(CMakeFindDependencyMacro)

# These two serve the opt-in headers, <baton/mpi.hpp> and <baton/serialization.hpp>.
if(NOT DEFINED MPI_CXX_SKIP_MPICXX)
  set(MPI_CXX_SKIP_MPICXX ON)
endif()
find_dependency(MPI COMPONENTS CXX)
find_dependency(Boost CONFIG COMPONENTS serialization)

include(${CMAKE_CURRENT_LIST_DIR}/baton-targets.cmake)
