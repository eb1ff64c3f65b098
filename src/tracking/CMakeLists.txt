find_package(SQLite3 REQUIRED)

planish_library(tracking PUBLIC planish::http PRIVATE SQLite::SQLite3)
planish_embed(planish_tracking schema.sql)
