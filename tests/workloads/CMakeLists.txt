# Tests as FindMPI's manual says to write them.
cmake_minimum_required(VERSION 3.20)
project(hello C)
find_package(MPI REQUIRED COMPONENTS C)
add_executable(hello ../programs/hello.c)
target_link_libraries(hello MPI::MPI_C)

enable_testing()
foreach(copy RANGE 1 6)
  add_test(NAME hello${copy} COMMAND ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG}
    ${MPIEXEC_MAX_NUMPROCS} ${MPIEXEC_PREFLAGS} $<TARGET_FILE:hello> ${MPIEXEC_POSTFLAGS})
  set_tests_properties(hello${copy} PROPERTIES
    PASS_REGULAR_EXPRESSION "rank 0 of ${MPIEXEC_MAX_NUMPROCS},")
endforeach()
