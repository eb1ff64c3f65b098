find_package(CLI11 CONFIG REQUIRED)
find_package(indicators CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(planish ${sources})
target_link_libraries(planish PRIVATE planish::hub CLI11::CLI11 indicators::indicators)
add_dependencies(product planish)
install(TARGETS planish)
