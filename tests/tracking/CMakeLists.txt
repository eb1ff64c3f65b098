planish_test(tracking planish::tracking)
