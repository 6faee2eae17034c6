set(schema ${CMAKE_CURRENT_SOURCE_DIR}/src/tensorboard)
execute_process(COMMAND ${PROTOC} -I ${schema} --c_out=${CMAKE_CURRENT_BINARY_DIR} events.proto
                COMMAND_ERROR_IS_FATAL ANY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${schema}/events.proto)

baton_add_module(trackers USES trial LINKS CURL::libcurl PkgConfig::protobuf_c Boost::headers)
target_sources(baton_trackers PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/events.pb-c.c)
target_include_directories(baton_trackers SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

# The loader comes first, and each of the others after those that it imports.
set(adapters loader record presence adapter feed protocol wandb_adapter comet_adapter)
list(TRANSFORM adapters REPLACE ".+" "${PROJECT_SOURCE_DIR}/python/trackers/\\0.py")
baton_embed_text(baton_trackers tracker_adapters ${adapters})
