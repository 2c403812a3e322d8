pytest_plugins = ["tests.support.requirements", "tests.support.databases", "tests.support.systems"]
