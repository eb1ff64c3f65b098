planish_library(metrics PUBLIC planish::data)
