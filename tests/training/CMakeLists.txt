planish_test(training planish::training test_support)
