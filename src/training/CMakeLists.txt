planish_library(training PUBLIC planish::deploy)
