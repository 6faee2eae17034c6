#pragma once

// All of Baton, except the opt-in <baton/mpi.hpp>, <baton/serialization.hpp> and <baton/torch.hpp>.

#include <baton/checkpoint.hpp>
#include <baton/copy_fence.hpp>
#include <baton/dataset.hpp>
#include <baton/dataset_shard.hpp>
#include <baton/error.hpp>
#include <baton/fit.hpp>
#include <baton/image.hpp>
#include <baton/image_table_callback.hpp>
#include <baton/metrics.hpp>
#include <baton/progress_callback.hpp>
#include <baton/report_checkpoint_callback.hpp>
#include <baton/reproducible_sum.hpp>
#include <baton/result.hpp>
#include <baton/run_config.hpp>
#include <baton/schedules.hpp>
#include <baton/session.hpp>
#include <baton/state.hpp>
#include <baton/tracker.hpp>
#include <baton/trackers.hpp>
#include <baton/trainer.hpp>
