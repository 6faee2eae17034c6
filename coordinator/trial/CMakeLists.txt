baton_add_module(trial USES checkpoint)
