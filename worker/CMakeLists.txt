baton_add_module(worker USES coordinator)
