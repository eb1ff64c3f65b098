planish_library(deploy PUBLIC planish::targets planish::metrics)
