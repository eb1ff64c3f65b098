planish_test(graph test_support)
