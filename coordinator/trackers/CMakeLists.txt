baton_add_module(trackers USES trial LINKS CURL::libcurl)

# Each comes after those that it imports.
set(adapters record adapter feed protocol wandb_adapter comet_adapter)
list(TRANSFORM adapters REPLACE ".+" "${PROJECT_SOURCE_DIR}/python/trackers/\\0.py")
baton_embed_text(baton_trackers tracker_adapters ${adapters})
