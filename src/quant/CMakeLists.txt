find_package(hwy CONFIG REQUIRED)

planish_library(quant PUBLIC planish::patterns planish::hardware planish::data PRIVATE hwy::hwy)
