find_package(OpenSSL REQUIRED GLOBAL)
find_path(HTTPLIB_HEADERS httplib.h REQUIRED)

planish_library(http PUBLIC planish::base PRIVATE OpenSSL::SSL OpenSSL::Crypto)
target_include_directories(planish_http SYSTEM PRIVATE ${HTTPLIB_HEADERS})
