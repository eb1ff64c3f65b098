planish_library(deploy PUBLIC planish::targets planish::metrics planish::recovery planish::device)

# The report's page, with its style and script, as a string literal.
set(page ${CMAKE_CURRENT_SOURCE_DIR}/page/report)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page}.html ${page}.css ${page}.js page/palette.css)
file(READ page/palette.css palette)
file(READ ${page}.css style)
file(READ ${page}.js script)
file(READ ${page}.html html)
string(CONFIGURE "${html}" html @ONLY)
file(CONFIGURE OUTPUT report_page.inc CONTENT "R\"page(@html@)page\"\n" @ONLY)
set_source_files_properties(report_page.cpp PROPERTIES INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR})
