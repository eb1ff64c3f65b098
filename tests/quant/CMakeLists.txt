find_package(hwy CONFIG REQUIRED)
planish_test(quant test_support planish::targets hwy::hwy)
