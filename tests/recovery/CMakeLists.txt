planish_test(recovery test_support planish::targets planish::recovery Eigen3::Eigen)
