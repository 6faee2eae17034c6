#pragma once

#include <baton/callback.hpp>

namespace baton {

class ProgressCallback final : public Callback {};

}  // namespace baton
