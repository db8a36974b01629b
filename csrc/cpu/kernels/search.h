// Exact search for the nearest anchors, in a tree of bounding boxes. A node holds one child's box in each lane, and a
// leaf one anchor in each lane of a few vectors.

class BoxTree final : public Search {
public:
    BoxTree(const float* anchors, Index count, Index dimensions)
        : dimensions_(dimensions),
          leaves_(ceil_divide(count, LEAF_SIZE)),
          points_(leaves_ * dimensions * LEAF_VECTORS, UNSET),
          numbers_(count) {
        std::vector<Entry> entries(count);
        for (Index row = 0; row < count; ++row) entries[row].number = std::int32_t(row);
        Index root_span = 1;  // Leaves under one child of the root.
        while (root_span * LANES < leaves_) root_span *= LANES;
        arrange({anchors, dimensions}, entries.data(), count, root_span * LANES * LEAF_SIZE);
        for (Index place = 0; place < leaves_ * LEAF_SIZE; ++place) {
            if (place < count) numbers_[place] = entries[place].number;
            const float* anchor = place < count ? anchors + numbers_[place] * dimensions : nullptr;
            for (Index axis = 0; axis < dimensions; ++axis)  // Spare places are infinitely far.
                floats(leaf(place / LEAF_SIZE) + axis * LEAF_VECTORS)[place % LEAF_SIZE] =
                    anchor ? anchor[axis] : INFINITE;
        }
        for (Index span = root_span; span > 0; span /= LANES) levels_.push_back(bound(span));
    }

    void excess(const float* points, float radius, float* excess, Index rows, int threads) const override {
        for_each_point(points, rows, threads, [&](const float* point, Index row) {
            Nearest nearest{radius};
            if (has_nan(point)) excess[row] = NOT_A_NUMBER;
            else excess[row] = search(point, 0, 0, nearest) ? 0 : std::sqrt(nearest.bound()) - radius;
        });
    }

    void neighbours(const float* points, Index count, std::int64_t* numbers, float* distances, Index rows,
                    int threads) const override {
        for_each_point(points, rows, threads, [&](const float* point, Index row) {
            Ranking ranking{numbers + row * count, distances + row * count, count};
            const bool unknown = has_nan(point);
            for (Index rank = 0; rank < count; ++rank) {
                ranking.places[rank] = rank;
                ranking.squares[rank] = unknown ? NOT_A_NUMBER : INFINITE;
            }
            if (!unknown) search(point, 0, 0, ranking);
            for (Index rank = 0; rank < count; ++rank) {
                ranking.places[rank] = numbers_[ranking.places[rank]];
                ranking.squares[rank] = std::sqrt(ranking.squares[rank]);
            }
        });
    }

private:
    static constexpr Index LEAF_VECTORS = 32 / LANES, LEAF_SIZE = LEAF_VECTORS * LANES, ROWS = 64;
    static constexpr Index COST_PER_AXIS = 2000;  // Of a search that ends early, in `share`'s unit.
    static constexpr Index SURVEYED = 256;        // Anchors enough to tell a cell's widest axis.
    static constexpr float NOT_A_NUMBER = std::numeric_limits<float>::quiet_NaN();

    // What a search collects. It is offered each leaf that has an anchor within `bound()`, a squared distance, and
    // answers whether the search can end.
    struct Nearest {
        float radius, square = INFINITE;

        float bound() const { return square; }
        bool offer(const float*, Index, float least) { return std::sqrt(square = least) <= radius; }
    };

    struct Ranking {
        std::int64_t* places;
        float* squares;
        Index count;

        float bound() const { return squares[count - 1]; }
        bool offer(const float* offered, Index first_place, float) {
            for (Index at = 0; at < LEAF_SIZE; ++at) {
                if (!(offered[at] < bound())) continue;
                Index rank = count - 1;
                for (; rank > 0 && squares[rank - 1] > offered[at]; --rank) {
                    squares[rank] = squares[rank - 1];
                    places[rank] = places[rank - 1];
                }
                squares[rank] = offered[at];
                places[rank] = first_place + at;
            }
            return false;
        }
    };

    struct Entry {
        float key;
        std::int32_t number;

        bool operator<(const Entry& other) const { return key < other.key; }
    };

    // Orders the entries so that each aligned run of `capacity`, of half that and so on is a cell of a k-d tree.
    void arrange(Grid<const float> anchors, Entry* entries, Index count, Index capacity) const {
        if (count <= LEAF_SIZE) return;
        const Index half = capacity / 2;
        if (count > half) {
            const Index axis = widest_axis(anchors, entries, count);
            for (Index at = 0; at < count; ++at) entries[at].key = anchors[entries[at].number][axis];
            std::nth_element(entries, entries + half, entries + count);
            arrange(anchors, entries + half, count - half, half);
        }
        arrange(anchors, entries, std::min(count, half), half);
    }

    Index widest_axis(Grid<const float> anchors, const Entry* entries, Index count) const {
        std::vector<double> sums(dimensions_), spreads(dimensions_);
        const Index surveyed = std::min(count, Index{SURVEYED});
        const float* first = anchors[entries[0].number];
        for (Index at = 0; at < surveyed; ++at) {
            const float* anchor = anchors[entries[at * count / surveyed].number];
            for (Index axis = 0; axis < dimensions_; ++axis) {
                const double value = anchor[axis] - double(first[axis]);
                sums[axis] += value;
                spreads[axis] += value * value;
            }
        }
        for (Index axis = 0; axis < dimensions_; ++axis) spreads[axis] -= sums[axis] * sums[axis] / double(surveyed);
        return std::max_element(spreads.begin(), spreads.end()) - spreads.begin();
    }

    // The nodes whose children hold `span` leaves each: node × axis × (lowest, highest). A missing child's box is
    // inside out, and so infinitely far from everything.
    Buffer<Vec> bound(Index span) const {
        Buffer<Vec> boxes(ceil_divide(leaves_, span * LANES) * dimensions_ * 2, UNSET);
        for (Index at = 0; at < boxes.size(); ++at) boxes[at] = splat(at % 2 ? -INFINITE : INFINITE);
        for (Index number = 0; number < leaves_; ++number) {
            const Index child = number / span;
            float* box = floats(boxes + child / LANES * dimensions_ * 2) + child % LANES;
            const Vec* values = leaf(number);
            for (Index axis = 0; axis < dimensions_; ++axis, box += 2 * LANES) {
                Vec low = splat(box[0]), high = splat(box[LANES]);
                for (Index at = 0; at < LEAF_VECTORS; ++at, ++values) {
                    low = at_most(low, *values);
                    high = at_least(high, *values < INFINITE ? *values : high);
                }
                box[0] = lowest(low);
                box[LANES] = -lowest(-high);
            }
        }
        return boxes;
    }

    template <class Work>
    void for_each_point(const float* points, Index rows, int threads, Work work) const {
        share(ceil_divide(rows, ROWS), ROWS * dimensions_ * COST_PER_AXIS, threads, [&](Tasks& tasks) {
            [[maybe_unused]] const FlushDenormals flush;
            for (Index task; tasks.claim(task);)
                for (Index row = task * ROWS; row < std::min(rows, (task + 1) * ROWS); ++row)
                    work(points + row * dimensions_, row);
        });
    }

    bool has_nan(const float* point) const {
        for (Index axis = 0; axis < dimensions_; ++axis)
            if (std::isnan(point[axis])) return true;
        return false;
    }

    // Visits the nearest box first, and returns true once `found` has enough. A box's distance is rounded in the same
    // steps as an anchor's, so it never exceeds that of an anchor inside.
    template <class Found>
    bool search(const float* point, Index level, Index node, Found& found) const {
        if (level == std::ssize(levels_)) return search_leaf(point, node, found);
        const Vec* box = levels_[level] + node * dimensions_ * 2;
        Vec distances{};
        for (Index axis = 0; axis < dimensions_; ++axis, box += 2) {
            const Vec coordinate = splat(point[axis]);
            const Vec gap = at_least(at_most(coordinate, box[1]), box[0]) - coordinate;
            distances = fma(gap, gap, distances);
        }
        distances = distances < INFINITE ? distances : splat(INFINITE);  // An infinite point can give a NaN.
        for (;;) {
            const float closest = lowest(distances);
            if (closest >= found.bound()) return false;
            const Index child = first_lane(distances == closest);
            if (search(point, level + 1, node * LANES + child, found)) return true;
            distances = lane_numbers() == std::int32_t(child) ? splat(INFINITE) : distances;
        }
    }

    template <class Found>
    bool search_leaf(const float* point, Index number, Found& found) const {
        const Vec* anchors = leaf(number);
        Vec squares[LEAF_VECTORS]{};
        for (Index axis = 0; axis < dimensions_; ++axis)
            for (Vec& square : squares) {
                const Vec gap = *anchors++ - point[axis];
                square = fma(gap, gap, square);
            }
        Vec least = squares[0];
        for (Index other = 1; other < LEAF_VECTORS; ++other) least = at_most(least, squares[other]);
        if (lowest(least) >= found.bound()) return false;
        float offered[LEAF_SIZE];
        for (Index at = 0; at < LEAF_VECTORS; ++at) store(squares[at], offered + at * LANES);
        return found.offer(offered, number * LEAF_SIZE, lowest(least));
    }

    Vec* leaf(Index number) const { return points_ + number * dimensions_ * LEAF_VECTORS; }

    const Index dimensions_, leaves_;
    Buffer<Vec> points_;                 // leaf × axis × LEAF_VECTORS
    std::vector<std::int32_t> numbers_;  // Of the anchor in each place.
    std::vector<Buffer<Vec>> levels_;    // From the root down.
};
