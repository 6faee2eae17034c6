baton_add_layer(coordinator USES session LINKS Boost::serialization tomlplusplus::tomlplusplus)
