planish_library(rewrite PUBLIC planish::graph planish::runtime)
