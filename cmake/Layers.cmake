# planish_library(NAME [PUBLIC libs...] [PRIVATE libs...]): the sources under this folder, as planish::NAME.
function(planish_library name)
  cmake_parse_arguments(ARG "" "" "PUBLIC;PRIVATE" ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  add_library(planish_${name} STATIC ${sources})
  add_library(planish::${name} ALIAS planish_${name})
  target_include_directories(planish_${name} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(planish_${name} PUBLIC ${ARG_PUBLIC} PRIVATE ${ARG_PRIVATE})
endfunction()

# planish_test(NAME libs...): one GoogleTest program from the sources in this folder.
function(planish_test name)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_executable(${name}_test ${sources})
  target_include_directories(${name}_test PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${name}_test PRIVATE GTest::gmock_main GTest::gmock ${ARGN})
  add_test(NAME ${name} COMMAND ${name}_test --gtest_brief=1)
endfunction()
