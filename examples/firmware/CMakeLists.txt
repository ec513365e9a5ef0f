cmake_minimum_required(VERSION 3.13)
project(firmware C)

set(MODELS "" CACHE PATH "The folder that make_models.py wrote")
add_subdirectory("${MODELS}/fast" fast)
add_subdirectory("${MODELS}/small" small)

# One model feeds the watchdog after each layer, and the other keeps its weights in a section of their own.
target_compile_definitions(fast PRIVATE FAST_LAYER_HOOK=feed_watchdog)
target_compile_definitions(small PRIVATE SMALL_WEIGHTS_SECTION=".external_flash")

add_executable(firmware.elf main.c startup.c)
target_include_directories(firmware.elf PRIVATE "${MODELS}")
target_compile_options(firmware.elf PRIVATE -Os -Wall -Wextra -Werror)
target_link_libraries(firmware.elf PRIVATE fast small)
target_link_options(firmware.elf PRIVATE -nostartfiles -Wl,--gc-sections "-T${CMAKE_CURRENT_SOURCE_DIR}/memory.ld")
