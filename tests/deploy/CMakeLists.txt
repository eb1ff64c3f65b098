planish_test(deploy test_support planish::deploy)
