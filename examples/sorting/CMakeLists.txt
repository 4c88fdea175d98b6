cmake_minimum_required(VERSION 3.13)
project(sorting C)

# Sampled stacks are found by their frame pointers.
add_compile_options(-g -fno-omit-frame-pointer -Wall)

add_library(sorting SHARED sorting.c)

add_executable(sort_numbers sort_numbers.c)
target_link_libraries(sort_numbers sorting)

add_executable(test_sorting test_sorting.c)
target_link_libraries(test_sorting sorting)

enable_testing()
add_test(NAME sorting COMMAND test_sorting)
