#pragma once

#include "checkpoint/retention.hpp"
#include "checkpoint/storage/store.hpp"
#include "trial/checkpoints.hpp"
