baton_add_module(coordinator USES session trackers LINKS tomlplusplus::tomlplusplus)
