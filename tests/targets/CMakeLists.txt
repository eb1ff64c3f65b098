planish_test(targets test_support planish::targets)
