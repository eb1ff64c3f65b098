planish_library(hardware PUBLIC planish::runtime)
