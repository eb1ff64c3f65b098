planish_test(metrics planish::metrics)
