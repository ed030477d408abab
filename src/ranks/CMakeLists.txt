find_package(Boost REQUIRED)
talus_module(ranks PUBLIC talus_worker PRIVATE Boost::headers ${CMAKE_DL_LIBS} EXCLUDE "/mpi/")

# Only ranks load this, so that one process needs no MPI.
set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI COMPONENTS CXX)
if(MPI_CXX_FOUND)
  add_library(talus_mpi MODULE mpi/mpi_job.cpp)
  target_include_directories(talus_mpi PRIVATE "${PROJECT_SOURCE_DIR}/src")
  target_link_libraries(talus_mpi PRIVATE MPI::MPI_CXX)
  set_target_properties(talus_mpi PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")
  add_dependencies(talus_ranks talus_mpi)
endif()
