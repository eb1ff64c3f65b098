planish_library(hub PUBLIC planish::deploy)
file(GLOB pages CONFIGURE_DEPENDS pages/*)
planish_embed(planish_hub ${pages} ${PROJECT_SOURCE_DIR}/src/deploy/page/palette.css)
