// Operations across the lanes of a vector.

inline Ints lane_numbers() {
    Ints numbers{};
    for (int lane = 0; lane < LANES; ++lane) numbers[lane] = lane;
    return numbers;
}

template <Index DISTANCE, std::size_t... LANE>
inline Vec exchange(Vec value, std::index_sequence<LANE...>) {
    return __builtin_shufflevector(value, value, (LANE ^ DISTANCE)...);
}

// Leaves the result in every lane.
template <Vec COMBINE(Vec, Vec), Index DISTANCE = LANES / 2>
inline Vec fold(Vec value) {
    if constexpr (DISTANCE == 0) return value;
    else
        return fold<COMBINE, DISTANCE / 2>(
            COMBINE(value, exchange<DISTANCE>(value, std::make_index_sequence<LANES>())));
}

inline Vec add(Vec a, Vec b) { return a + b; }
inline float total(Vec value) { return fold<add>(value)[0]; }
inline float lowest(Vec value) { return fold<at_most>(value)[0]; }

// The first lane where `chosen` is set, or LANES.
inline Index first_lane(Ints chosen) {
    return Index(lowest(chosen ? __builtin_convertvector(lane_numbers(), Vec) : splat(float(LANES))));
}
