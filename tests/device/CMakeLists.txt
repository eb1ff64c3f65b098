planish_test(device planish::device)
