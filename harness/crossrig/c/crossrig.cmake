# Links crossrig's runner into a CMake project.
#
#   crossrig_add_artifact(<name> [SOURCES <file>...] [LIBRARIES <target>...] [DYNAMIC] [SANITIZE])
#
# It adds an executable for `crossrig check --subject`. Static LIBRARIES go in whole, so that their
# exports survive. A library that includes crossrig.h gets it by linking crossrig::header.
include_guard(GLOBAL)
enable_language(C)

add_library(crossrig_header INTERFACE)
add_library(crossrig::header ALIAS crossrig_header)
target_include_directories(crossrig_header INTERFACE "${CMAKE_CURRENT_LIST_DIR}/include")

# boundary.c goes first: it marks where the subject's code ends.
file(GLOB _crossrig_sources "${CMAKE_CURRENT_LIST_DIR}/runner/*.c")
list(INSERT _crossrig_sources 0 "${CMAKE_CURRENT_LIST_DIR}/runner/boundary.c")
list(REMOVE_DUPLICATES _crossrig_sources)
add_library(crossrig_runner STATIC EXCLUDE_FROM_ALL ${_crossrig_sources})
add_library(crossrig_sanitizer STATIC EXCLUDE_FROM_ALL
            "${CMAKE_CURRENT_LIST_DIR}/sanitizer/handlers.c")
foreach(_crossrig_library crossrig_runner crossrig_sanitizer)
  target_compile_options(${_crossrig_library} PRIVATE -O2 -std=c99 -funwind-tables)
  target_link_libraries(${_crossrig_library} PUBLIC crossrig_header)
  set_target_properties(${_crossrig_library} PROPERTIES UNITY_BUILD OFF)
endforeach()

function(crossrig_add_artifact name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "DYNAMIC;SANITIZE" "" "SOURCES;LIBRARIES")
  if(ARG_UNPARSED_ARGUMENTS OR NOT (ARG_SOURCES OR ARG_LIBRARIES))
    message(FATAL_ERROR "crossrig_add_artifact(${name}) takes SOURCES, LIBRARIES or both")
  endif()
  # CMake wants a source for every executable.
  set(anchor "${CMAKE_CURRENT_BINARY_DIR}/crossrig_anchor.c")
  if(NOT EXISTS "${anchor}")
    file(WRITE "${anchor}" "#include <crossrig.h>\n")
  endif()
  add_executable(${name} "${anchor}" ${ARG_SOURCES})
  target_compile_options(${name} PRIVATE -g -funwind-tables)
  set(runner crossrig_runner)
  if(ARG_SANITIZE)
    target_compile_options(${name} PRIVATE -fsanitize=undefined -fno-sanitize=vptr
                           $<$<C_COMPILER_ID:Clang>:-fno-sanitize=function>)
    list(APPEND runner crossrig_sanitizer)
  endif()
  target_link_libraries(${name} PRIVATE -Wl,--whole-archive ${ARG_LIBRARIES} ${runner}
                        -Wl,--no-whole-archive m)
  if(NOT ARG_DYNAMIC)
    target_link_libraries(${name} PRIVATE -static)
  endif()
endfunction()
