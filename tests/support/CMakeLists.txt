add_library(test_support STATIC models.cpp rewrites.cpp)
target_include_directories(test_support PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(test_support PUBLIC planish::rewrite GTest::gmock)
