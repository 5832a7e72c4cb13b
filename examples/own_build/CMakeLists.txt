cmake_minimum_required(VERSION 3.16)
project(kernels C)

execute_process(COMMAND crossrig runner OUTPUT_VARIABLE CROSSRIG OUTPUT_STRIP_TRAILING_WHITESPACE)
include("${CROSSRIG}/crossrig.cmake")

add_library(kernels STATIC ../kernels/fixed.c)
target_link_libraries(kernels PRIVATE crossrig::header)

crossrig_add_artifact(artifact SOURCES ../loader/fixed.c LIBRARIES kernels)
