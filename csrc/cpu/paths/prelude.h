// Every header from outside a path, included before the path turns on its instruction set. The linker keeps one copy
// of each inline function, so a standard one compiled for AVX2 could otherwise end up serving the portable path.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <new>
#include <numeric>
#include <type_traits>
#include <utility>

#include "interface.h"
#include "threads.h"

#define BGTOOL_PRAGMA(text) _Pragma(#text)
#ifdef __clang__
#define BGTOOL_BEGIN_TARGET(features) \
    BGTOOL_PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define BGTOOL_END_TARGET BGTOOL_PRAGMA(clang attribute pop)
#else
#define BGTOOL_BEGIN_TARGET(features) BGTOOL_PRAGMA(GCC push_options) BGTOOL_PRAGMA(GCC target(features))
#define BGTOOL_END_TARGET BGTOOL_PRAGMA(GCC pop_options)
#endif
