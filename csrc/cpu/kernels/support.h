// bgtool.branches.support.support_excess by exact search in a tree of bounding boxes. A node holds one child's box in
// each lane, and a leaf one anchor in each lane of a few vectors.

class BoxTree final : public Support {
public:
    BoxTree(const float* anchors, Index count, Index dimensions, float radius)
        : dimensions_(dimensions),
          radius_(radius),
          leaves_(ceil_divide(count, LEAF_SIZE)),
          points_(leaves_ * dimensions * LEAF_VECTORS) {
        std::vector<const float*> rows(count);
        for (Index row = 0; row < count; ++row) rows[row] = anchors + row * dimensions;
        while (root_span_ * LANES < leaves_) root_span_ *= LANES;
        arrange(rows.data(), count, root_span_ * LANES * LEAF_SIZE);
        for (Index row = 0; row < leaves_ * LEAF_SIZE; ++row)  // Spare places repeat the last anchor.
            for (Index axis = 0; axis < dimensions; ++axis)
                floats(leaf(row / LEAF_SIZE) + axis * LEAF_VECTORS)[row % LEAF_SIZE] =
                    rows[std::min(row, count - 1)][axis];
        for (Index span = root_span_; span > 0; span /= LANES) levels_.push_back(bound(rows, span * LEAF_SIZE));
    }

    void run(const float* points, float* excess, Index rows, int threads) const override {
        share(ceil_divide(rows, ROWS), ROWS * dimensions_ * COST_PER_AXIS, threads, [&](Tasks& tasks) {
            [[maybe_unused]] const FlushDenormals flush;
            for (Index task; tasks.claim(task);)
                for (Index row = task * ROWS; row < std::min(rows, (task + 1) * ROWS); ++row)
                    excess[row] = excess_of(points + row * dimensions_);
        });
    }

private:
    static constexpr Index LEAF_VECTORS = 32 / LANES, LEAF_SIZE = LEAF_VECTORS * LANES, ROWS = 64;
    static constexpr Index COST_PER_AXIS = 2000;  // Of a search that ends early, in `share`'s unit.

    // Orders the rows so that each aligned run of `capacity`, of half that and so on is a cell of a k-d tree.
    void arrange(const float** rows, Index count, Index capacity) const {
        if (count <= LEAF_SIZE) return;
        const Index half = capacity / 2;
        if (count > half) {
            const Index axis = widest_axis(rows, count);
            std::nth_element(rows, rows + half, rows + count, Below{axis});
            arrange(rows + half, count - half, half);
        }
        arrange(rows, std::min(count, half), half);
    }

    struct Below {
        Index axis;
        bool operator()(const float* a, const float* b) const { return a[axis] < b[axis]; }
    };

    Index widest_axis(const float* const* rows, Index count) const {
        std::vector<double> sums(dimensions_), spreads(dimensions_);
        for (Index row = 0; row < count; ++row)
            for (Index axis = 0; axis < dimensions_; ++axis) {
                const double value = rows[row][axis] - double(rows[0][axis]);
                sums[axis] += value;
                spreads[axis] += value * value;
            }
        for (Index axis = 0; axis < dimensions_; ++axis) spreads[axis] -= sums[axis] * sums[axis] / double(count);
        return std::max_element(spreads.begin(), spreads.end()) - spreads.begin();
    }

    // The nodes whose children hold `child_size` rows each: node × axis × (lowest, highest). A missing child's box is
    // inside out, and so infinitely far from everything.
    Buffer<Vec> bound(const std::vector<const float*>& rows, Index child_size) const {
        Buffer<Vec> boxes(ceil_divide(std::ssize(rows), child_size * LANES) * dimensions_ * 2);
        for (Index at = 0; at < boxes.size(); ++at) boxes[at] = splat(at % 2 ? -INFINITE : INFINITE);
        for (Index row = 0; row < std::ssize(rows); ++row) {
            const Index child = row / child_size;
            float* box = floats(boxes + child / LANES * dimensions_ * 2) + child % LANES;
            for (Index axis = 0; axis < dimensions_; ++axis, box += 2 * LANES) {
                box[0] = std::min(box[0], rows[row][axis]);
                box[LANES] = std::max(box[LANES], rows[row][axis]);
            }
        }
        return boxes;
    }

    float excess_of(const float* point) const {
        for (Index axis = 0; axis < dimensions_; ++axis)
            if (std::isnan(point[axis])) return point[axis];
        float nearest = INFINITE;
        return search(point, 0, 0, nearest) ? 0 : std::sqrt(nearest) - radius_;
    }

    // Lowers the squared distance `nearest`, and returns true as soon as it is within the radius. A box's distance
    // is rounded in the same steps as an anchor's, so it never exceeds that of an anchor inside.
    bool search(const float* point, Index level, Index node, float& nearest) const {
        if (level == std::ssize(levels_)) {
            nearest = std::min(nearest, nearest_in_leaf(point, leaf(node)));
            return std::sqrt(nearest) <= radius_;
        }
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
            if (closest >= nearest) return false;
            const Index child = first_lane(distances == closest);
            if (search(point, level + 1, node * LANES + child, nearest)) return true;
            distances = lane_numbers() == std::int32_t(child) ? splat(INFINITE) : distances;
        }
    }

    float nearest_in_leaf(const float* point, const Vec* anchors) const {
        Vec distances[LEAF_VECTORS]{};
        for (Index axis = 0; axis < dimensions_; ++axis)
            for (Vec& distance : distances) {
                const Vec gap = *anchors++ - point[axis];
                distance = fma(gap, gap, distance);
            }
        for (Index other = 1; other < LEAF_VECTORS; ++other) distances[0] = at_most(distances[0], distances[other]);
        return lowest(distances[0]);
    }

    Vec* leaf(Index number) const { return points_ + number * dimensions_ * LEAF_VECTORS; }

    const Index dimensions_;
    const float radius_;
    const Index leaves_;
    Index root_span_ = 1;              // Leaves under one child of the root.
    Buffer<Vec> points_;               // leaf × axis × LEAF_VECTORS
    std::vector<Buffer<Vec>> levels_;  // From the root down.
};
