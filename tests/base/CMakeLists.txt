planish_test(base planish::base)
