planish_library(deploy PUBLIC planish::targets)
