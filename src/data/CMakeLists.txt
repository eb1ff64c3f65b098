find_package(hwy CONFIG REQUIRED)
pkg_check_modules(codecs REQUIRED IMPORTED_TARGET libjpeg libpng libwebp libwebpdemux libexif)
pkg_check_modules(archives REQUIRED IMPORTED_TARGET libzip zlib)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)

planish_library(data
  PUBLIC planish::base
  PRIVATE hwy::hwy PkgConfig::codecs PkgConfig::archives PkgConfig::utf8proc)
