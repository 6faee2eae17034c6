baton_add_module(inspect USES trackers data LINKS Boost::headers COMMAND_ONLY)

set(assets frame.html script.js style.css)
list(TRANSFORM assets PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/src/report/)
baton_embed_text(baton_inspect report_assets ${assets})
