# Two of the examples, against an installed xfer:
#
#     cmake -S test/examples -B examples -DCMAKE_PREFIX_PATH=PREFIX && cmake --build examples
cmake_minimum_required(VERSION 3.16)
project(xfer_examples C Fortran)
find_package(xfer 0.1 REQUIRED COMPONENTS Fortran)

add_executable(hello_put hello_put.c)
target_link_libraries(hello_put PRIVATE xfer::xfer)

add_executable(jacobi jacobi.f90)
target_link_libraries(jacobi PRIVATE xfer::fortran)
