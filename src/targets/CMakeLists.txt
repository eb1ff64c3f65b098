planish_library(targets PUBLIC planish::quant)
