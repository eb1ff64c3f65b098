planish_test(rewrite test_support)
