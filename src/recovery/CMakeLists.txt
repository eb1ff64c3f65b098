planish_library(recovery PUBLIC planish::quant PRIVATE Eigen3::Eigen)
