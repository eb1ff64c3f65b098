find_package(hwy CONFIG REQUIRED)
planish_test(data planish::data hwy::hwy)

add_executable(dump_feeds tools/dump_feeds.cpp)
target_link_libraries(dump_feeds PRIVATE planish::data)
