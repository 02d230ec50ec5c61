cmake_minimum_required(VERSION 3.16)
project(stencil C)

set(TILE_X 64 CACHE STRING "Columns in a tile")
set(TILE_Y 8 CACHE STRING "Rows in a tile")
set(UNROLL 1 CACHE STRING "Unrolling of the inner loop")

add_executable(bench bench.c)
target_compile_definitions(bench PRIVATE TILE_X=${TILE_X} TILE_Y=${TILE_Y} UNROLL=${UNROLL})
