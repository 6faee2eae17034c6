#pragma once

#include "trial/checkpoints.hpp"
