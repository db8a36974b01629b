// bgtool.models.denoiser.Denoiser's forward and backward, for training. A group is one branch in each lane, and its
// matrices are features × tokens, so the norms and the attention never cross lanes.

class LaneDenoiser : DenoiserParts {
public:
    enum Input : Index { SCALED, MODULATION, POSITION, INPUTS };

    explicit LaneDenoiser(const DenoiserWeights& source)
        : layers_(source.layers),
          horizon_(source.horizon),
          heads_(source.heads),
          width_(layers_.front().outputs),
          channels_(layers_.front().inputs),
          depth_((std::ssize(layers_) - 2) / BLOCK_LAYERS),
          hidden_(depth_ ? layer(0, UP).outputs : 0),
          slots_size_((BLOCK_SLOTS * depth_ + OUTER_SLOTS) * width_),
          step_(padded_row(horizon_)),
          scale_(float(1 / std::sqrt(double(width_ / heads_)))),
          kept_size_(Kept(*this, nullptr).size) {}

    Index memory_size(Index rows) const { return vectors_for(rows) * kept_size_ * LANES; }

    void forward(Inputs<const float, INPUTS> inputs, float* outputs, float* memory, Index rows, int threads) const {
        share(vectors_for(rows), LANES * horizon_ * layers_.weights, threads, [&](Tasks& tasks) {
            [[maybe_unused]] const FlushDenormals flush;
            const Workspace work(*this);
            const Buffer<Vec> unkept(memory ? 0 : kept_size_, UNSET);
            for (Index number; tasks.claim(number);) {
                const Kept kept(*this, memory ? reinterpret_cast<Vec*>(memory) + number * kept_size_ : unkept);
                forward_group({number, std::min(LANES, rows - number * LANES)}, inputs, outputs, kept, work);
            }
        });
    }

    void backward(const float* memory, const float* d_outputs, Inputs<float, INPUTS> d_inputs, Index rows,
                  int threads) const {
        share(vectors_for(rows), 2 * LANES * horizon_ * layers_.weights, threads, [&](Tasks& tasks) {
            [[maybe_unused]] const FlushDenormals flush;
            const Workspace work(*this);
            for (Index number; tasks.claim(number);) {
                const Kept kept(*this, reinterpret_cast<Vec*>(const_cast<float*>(memory)) + number * kept_size_);
                backward_group({number, std::min(LANES, rows - number * LANES)}, d_outputs, d_inputs, kept, work);
            }
        });
    }

private:
    struct Group {
        Index number, branches;
    };

    // A group's part of the memory that the backward pass reads. A norm's units end with their inverse deviations.
    struct Kept {
        struct Block {
            Rows units, qkv, attended, mixed, mlp_units, hidden, update;
            Vec* probabilities;
        };

        Index size = 0;
        Vec* slots;
        Rows inputs, head_units;
        std::vector<Block> blocks;

        Kept(const LaneDenoiser& of, Vec* memory) {
            const auto take = [&](Index count) {
                size += count;
                return memory ? memory + size - count : nullptr;
            };
            const auto matrix = [&](Index rows) { return Rows{take(rows * of.step_), of.step_}; };
            const Index width = of.width_;
            slots = take(of.slots_size_);
            inputs = matrix(of.channels_);
            while (std::ssize(blocks) < of.depth_)
                blocks.push_back({matrix(width + 1), matrix(3 * width), matrix(width), matrix(width), matrix(width + 1),
                                  matrix(of.hidden_), matrix(width), take(of.heads_ * of.horizon_ * of.horizon_)});
            head_units = matrix(width + 1);
        }
    };

    struct Workspace {
        Matrix tokens, first, second, third;  // Going backward, `tokens` holds their gradient.
        Buffer<Vec> d_slots, d_scores;
        DenseProduct product;

        explicit Workspace(const LaneDenoiser& of)
            : tokens(of.width_, of.horizon_),
              first(of.layers_.widest, of.horizon_),
              second(of.layers_.widest, of.horizon_),
              third(of.hidden_, of.horizon_),
              d_slots(of.slots_size_),
              d_scores(of.horizon_ * of.horizon_),
              product(of.layers_.widest, of.horizon_ * LANES) {}
    };

    void forward_group(Group group, Inputs<const float, INPUTS> inputs, float* outputs, const Kept& kept,
                       const Workspace& work) const {
        const Rows tokens = work.tokens, first = work.first;
        load_columns(inputs[MODULATION], group, 1, slots_size_, {kept.slots, 1});
        load_columns(inputs[SCALED], group, horizon_, channels_, kept.inputs);
        const Vec* outer = slot(kept.slots, depth_, 0);
        layers_.front().forward(kept.inputs, tokens, horizon_);
        for_each_element(width_, [&](Index feature, Index token) {
            tokens[feature][token] += inputs[POSITION][token * width_ + feature] + outer[OFFSET * width_ + feature];
        });
        for (Index at = 0; at < depth_; ++at) {
            const auto& block = kept.blocks[at];
            normalise(tokens, block.units);
            modulate(block.units, slot(kept.slots, at, SHIFT), first);
            layer(at, QKV).forward(first, block.qkv, horizon_);
            attend(block);
            layer(at, MIX).forward(block.attended, block.mixed, horizon_);
            add_gated(block.mixed, slot(kept.slots, at, GATE), tokens);

            normalise(tokens, block.mlp_units);
            modulate(block.mlp_units, slot(kept.slots, at, MLP_SHIFT), first);
            layer(at, UP).forward(first, block.hidden, horizon_);
            for (Index unit = 0; unit < hidden_; ++unit) apply_silu(block.hidden[unit], first[unit], horizon_);
            layer(at, DOWN).forward(first, block.update, horizon_);
            add_gated(block.update, slot(kept.slots, at, MLP_GATE), tokens);
        }
        normalise(tokens, kept.head_units);
        modulate(kept.head_units, outer + HEAD_SHIFT * width_, first);
        layers_.back().forward(first, work.second, horizon_);
        store_columns(work.second, group, horizon_, channels_, outputs);
    }

    void backward_group(Group group, const float* d_outputs, Inputs<float, INPUTS> d_inputs, const Kept& kept,
                        const Workspace& work) const {
        const Rows d_tokens = work.tokens, first = work.first, second = work.second, third = work.third;
        // Takes `d_sums`, in `first`, back through a layer and the modulated norm before it.
        const auto back_to_tokens = [&](const LiveLinear& linear, Rows units, Index block, Index shift) {
            modulate(units, slot(kept.slots, block, shift), second);
            linear.add_gradient(group.number, first, second, horizon_ * LANES, work.product);
            linear.input_gradient(first, second, horizon_);
            modulate_backward(units, slot(kept.slots, block, shift), second, slot(work.d_slots, block, shift));
            add_norm_backward(units, second, d_tokens);
        };
        clear_rows(d_tokens, width_, horizon_);
        load_columns(d_outputs, group, horizon_, channels_, first);
        back_to_tokens(layers_.back(), kept.head_units, depth_, HEAD_SHIFT);
        for (Index at = depth_ - 1; at >= 0; --at) {
            const auto& block = kept.blocks[at];
            gate_backward(block.update, slot(kept.slots, at, MLP_GATE), d_tokens, second,
                          slot(work.d_slots, at, MLP_GATE));
            layer(at, DOWN).input_gradient(second, first, horizon_);
            for (Index unit = 0; unit < hidden_; ++unit) apply_sigmoid(block.hidden[unit], third[unit], horizon_);
            for_each_element(hidden_, [=, sums = block.hidden](Index unit, Index token) {
                const Vec sigmoid = third[unit][token];
                first[unit][token] *= silu_slope(third[unit][token] = sums[unit][token] * sigmoid, sigmoid);
            });
            layer(at, DOWN).add_gradient(group.number, second, third, horizon_ * LANES, work.product);
            back_to_tokens(layer(at, UP), block.mlp_units, at, MLP_SHIFT);

            gate_backward(block.mixed, slot(kept.slots, at, GATE), d_tokens, first, slot(work.d_slots, at, GATE));
            layer(at, MIX).add_gradient(group.number, first, block.attended, horizon_ * LANES, work.product);
            layer(at, MIX).input_gradient(first, second, horizon_);
            attend_backward(block, second, first, work.d_scores);
            back_to_tokens(layer(at, QKV), block.units, at, SHIFT);
        }
        layers_.front().add_gradient(group.number, d_tokens, kept.inputs, horizon_ * LANES, work.product);
        Vec* d_offset = slot(work.d_slots, depth_, OFFSET);
        for (Index feature = 0; feature < width_; ++feature)
            d_offset[feature] = sum_of(horizon_, [=](Index token) { return d_tokens[feature][token]; });
        if (d_inputs[MODULATION]) store_columns({work.d_slots, 1}, group, 1, slots_size_, d_inputs[MODULATION]);
        if (d_inputs[SCALED]) {
            layers_.front().input_gradient(d_tokens, first, horizon_);
            store_columns(first, group, horizon_, channels_, d_inputs[SCALED]);
        }
        if (!d_inputs[POSITION]) return;
        position_turns_.wait_for(group.number);
        for_each_element(width_, [&](Index feature, Index token) {
            float& sum = d_inputs[POSITION][token * width_ + feature];
            sum = total(d_tokens[feature][token]) + (group.number ? sum : 0);
        });
        position_turns_.pass();
    }

    // The group's branches of `dense` (branches × columns × size) as size × columns. Spare lanes hold zeros.
    static void load_columns(const float* dense, Group group, Index columns, Index size, Rows matrix) {
        if (group.branches < LANES) clear_rows(matrix, size, columns);
        for (Index column = 0; column < columns; ++column)
            transpose({dense + (group.number * LANES * columns + column) * size, columns * size}, group.branches, size,
                      {floats(matrix.data + column), matrix.row_step * LANES});
    }

    static void store_columns(Rows matrix, Group group, Index columns, Index size, float* dense) {
        for (Index column = 0; column < columns; ++column)
            transpose(scalars(matrix.from(0, column)), size, group.branches,
                      {dense + (group.number * LANES * columns + column) * size, columns * size});
    }

    template <class Work>
    void for_each_element(Index features, Work work) const {
        const Index horizon = horizon_;
        for (Index feature = 0; feature < features; ++feature)
            for (Index token = 0; token < horizon; ++token) work(feature, token);
    }

    void normalise(Rows tokens, Rows units) const {
        for (Index token = 0; token < horizon_; ++token)
            normalise_column(tokens.data + token, units.data + token, width_, step_);
    }

    void add_norm_backward(Rows units, Rows d_units, Rows d_tokens) const {
        for (Index token = 0; token < horizon_; ++token)
            norm_backward(units.from(0, token), d_units.from(0, token), width_,
                          [=](Index feature, Vec d_input) { d_tokens[feature][token] += d_input; });
    }

    // A shift's slot is followed by its scale's.
    void modulate(Rows units, const Vec* shift, Rows result) const {
        for_each_element(width_, [=, scale = shift + width_](Index feature, Index token) {
            result[feature][token] = fma(units[feature][token], 1.f + scale[feature], shift[feature]);
        });
    }

    // Turns `d` from the result's gradient into the units'.
    void modulate_backward(Rows units, const Vec* shift, Rows d, Vec* d_shift) const {
        for (Index feature = 0, width = width_, horizon = horizon_; feature < width; ++feature) {
            const Vec gain = 1.f + shift[width + feature];
            Vec sum{}, along{};
            for (Index token = 0; token < horizon; ++token) {
                sum += d[feature][token];
                along = fma(d[feature][token], units[feature][token], along);
                d[feature][token] *= gain;
            }
            d_shift[feature] = sum;
            d_shift[width + feature] = along;
        }
    }

    void add_gated(Rows update, const Vec* gate, Rows tokens) const {
        for_each_element(width_, [=](Index feature, Index token) {
            tokens[feature][token] = fma(gate[feature], update[feature][token], tokens[feature][token]);
        });
    }

    void gate_backward(Rows update, const Vec* gate, Rows d_tokens, Rows d_update, Vec* d_gate) const {
        for (Index feature = 0, width = width_, horizon = horizon_; feature < width; ++feature) {
            Vec along{};
            for (Index token = 0; token < horizon; ++token) {
                along = fma(d_tokens[feature][token], update[feature][token], along);
                d_update[feature][token] = d_tokens[feature][token] * gate[feature];
            }
            d_gate[feature] = along;
        }
    }

    void attend(const Kept::Block& block) const {
        const Index size = width_ / heads_;
        for (Index head = 0, first = 0; head < heads_; ++head, first += size)
            attend_head(block.qkv.from(first, 0), width_, size, horizon_,
                        block.probabilities + head * horizon_ * horizon_, block.attended.from(first, 0));
    }

    void attend_backward(const Kept::Block& block, Rows d_attended, Rows d_qkv, Vec* scratch) const {
        using Mix = Product<Vec, Vec>;
        const Index size = width_ / heads_, horizon = horizon_;
        const Rows d_scores{scratch, 1, horizon};  // key × query, as are the probabilities
        for (Index head = 0, query = 0; head < heads_; ++head, query += size) {
            const Index key = width_ + query, value = 2 * width_ + query;
            const Rows probabilities{block.probabilities + head * horizon * horizon, 1, horizon};
            const Rows d_head = d_attended.from(query, 0);
            Mix{d_head, probabilities.transposed(), d_qkv.from(value, 0)}.compute(size, horizon, horizon);
            Mix{block.qkv.from(value, 0).transposed(), d_head, d_scores}.compute(horizon, horizon, size);
            for (Index column = 0; column < horizon; ++column) {
                const Vec* chances = &probabilities(0, column);
                Vec* d = &d_scores(0, column);
                const Vec expected = sum_of(horizon, [=](Index row) { return chances[row] * d[row]; });
                for (Index row = 0; row < horizon; ++row) d[row] = chances[row] * (d[row] - expected) * scale_;
            }
            Mix{block.qkv.from(key, 0), d_scores, d_qkv.from(query, 0)}.compute(size, horizon, horizon);
            Mix{block.qkv.from(query, 0), d_scores.transposed(), d_qkv.from(key, 0)}.compute(size, horizon, horizon);
        }
    }

    const LiveLinear& layer(Index block, Layer which) const { return layers_[1 + block * BLOCK_LAYERS + which]; }

    // The outer slots are those of block number `depth_`.
    Vec* slot(Vec* slots, Index block, Index which) const { return slots + (block * BLOCK_SLOTS + which) * width_; }

    const LiveLayers layers_;
    const Index horizon_, heads_, width_, channels_, depth_, hidden_, slots_size_, step_;
    const float scale_;
    const Index kept_size_;
    mutable Turns position_turns_;
};
