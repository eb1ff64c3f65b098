planish_library(patterns PUBLIC planish::rewrite)
