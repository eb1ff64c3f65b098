planish_library(device PUBLIC planish::runtime planish::tracking)
