planish_test(patterns test_support planish::patterns)
