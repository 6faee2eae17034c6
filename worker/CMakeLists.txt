baton_add_layer(worker USES session)
