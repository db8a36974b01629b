// bgtool.branches.sampler.heun_sample with the denoiser fused in. A tile is one branch in each lane and one column for
// each token, and it stays in cache from the noise to the finished branch.

class HeunSampler final : public Sampler, DenoiserParts {
public:
    explicit HeunSampler(const SamplerWeights& source)
        : layers_(source.layers),
          sigmas_(source.sigmas),
          horizon_(source.horizon),
          heads_(source.heads),
          width_(layers_.front().outputs),
          channels_(layers_.front().inputs),
          depth_((std::ssize(layers_) - 2) / BLOCK_LAYERS),
          modulation_size_((BLOCK_SLOTS * depth_ + OUTER_SLOTS) * width_),
          position_(source.position, source.position + horizon_ * width_),
          level_modulation_(source.level_modulation, source.level_modulation + sigmas_.size() * modulation_size_) {}

    void run(const float* modulation, const float* noise, float* branches, Index conditions, Index repeats,
             int threads) const override {
        const Index count = conditions * repeats, size = horizon_ * channels_;
        const Index cost = LANES * horizon_ * layers_.weights * 2 * std::ssize(sigmas_);
        share(vectors_for(count), cost, threads, [&](Tasks& tasks) {
            [[maybe_unused]] const FlushDenormals flush;
            const Tile tile(*this);
            for (Index task; tasks.claim(task);) {
                const Index first = task * LANES, used = std::min(LANES, count - first);
                for (Index lane = 0; lane < LANES; ++lane) {
                    const Index branch = first + std::min(lane, used - 1);
                    load_lane(modulation + branch / repeats * modulation_size_, modulation_size_, lane, tile.condition);
                    load_lane(noise + branch * size, size, lane, tile.sample);
                }
                integrate(tile);
                for (Index lane = 0; lane < used; ++lane)
                    store_lane(tile.sample, size, lane, branches + (first + lane) * size);
            }
        });
    }

private:
    struct Tile {
        Buffer<Vec> condition, slots;                          // The modulation without and with the noise level's.
        Buffer<Vec> sample, trial, first_slope, second_slope;  // horizon × channels
        Buffer<Vec> tokens, qkv, attended, scores;
        Buffer<Vec> narrow, wide;  // For the tokens in hand.
        Buffer<Bits> packed;

        explicit Tile(const HeunSampler& of)
            : condition(of.modulation_size_),
              slots(condition.size()),
              sample(of.horizon_ * of.channels_),
              trial(sample.size()),
              first_slope(sample.size()),
              second_slope(sample.size()),
              tokens(of.horizon_ * of.width_),
              qkv(3 * tokens.size()),
              attended(tokens.size()),
              scores(of.horizon_ * of.horizon_),
              narrow(TILE_COLUMNS * of.layers_.widest),
              wide(narrow.size()),
              packed(narrow.size()) {}
    };

    void integrate(const Tile& tile) const {
        const Index size = tile.sample.size();
        for (Index at = 0; at < size; ++at) tile.sample[at] *= sigmas_[0];
        set_level(tile, 0);
        for (Index level = 0;; ++level) {
            const bool last = level + 1 == std::ssize(sigmas_);
            const float step = (last ? 0 : sigmas_[level + 1]) - sigmas_[level];
            find_slope(tile, tile.sample, sigmas_[level], tile.first_slope);
            Vec* const euler = last ? tile.sample : tile.trial;
            for (Index at = 0; at < size; ++at) euler[at] = fma(splat(step), tile.first_slope[at], tile.sample[at]);
            if (last) return;
            set_level(tile, level + 1);
            find_slope(tile, tile.trial, sigmas_[level + 1], tile.second_slope);
            for (Index at = 0; at < size; ++at)
                tile.sample[at] = fma(splat(step / 2), tile.first_slope[at] + tile.second_slope[at], tile.sample[at]);
        }
    }

    void set_level(const Tile& tile, Index level) const {
        const float* modulation = &level_modulation_[level * modulation_size_];
        for (Index at = 0; at < modulation_size_; ++at) tile.slots[at] = tile.condition[at] + modulation[at];
    }

    // (x - c_skip x - c_out F) / σ simplifies to σ c_in² x - c_in F, which cancels nothing at small σ.
    void find_slope(const Tile& tile, const Vec* sample, double sigma, Vec* slope) const {
        const double variance = sigma * sigma + 1;
        const float c_in = float(1 / std::sqrt(variance)), pull = float(sigma / variance);
        const Index size = tile.sample.size();
        for (Index at = 0; at < size; ++at) slope[at] = sample[at] * c_in;
        denoise(tile, slope);
        for (Index at = 0; at < size; ++at) slope[at] = fma(splat(pull), sample[at], slope[at] * -c_in);
    }

    // The raw network, in place. All between two attentions is done for a few tokens at a time, in the nearest cache.
    void denoise(const Tile& tile, Vec* values) const {
        const Vec* outer = tile.slots + BLOCK_SLOTS * depth_ * width_;
        for (Index block = 0; block <= depth_; ++block) {
            for (Index first = 0; first < horizon_; first += TILE_COLUMNS) {
                const Index count = std::min(TILE_COLUMNS, horizon_ - first);
                if (block == 0) embed(tile, values, outer + OFFSET * width_, first, count);
                else finish_block(tile, block - 1, first, count);
                const Vec* tokens = tile.tokens + first * width_;
                if (block < depth_) {
                    modulate(tokens, count, slot(tile, block, SHIFT), slot(tile, block, SCALE), tile.narrow);
                    layer(block, QKV).apply(tile.narrow, tile.qkv + first * 3 * width_, count, tile.packed);
                } else {
                    modulate(tokens, count, outer + HEAD_SHIFT * width_, outer + HEAD_SCALE * width_, tile.narrow);
                    layers_.back().apply(tile.narrow, values + first * channels_, count, tile.packed);
                }
            }
            if (block < depth_) attend(tile);
        }
    }

    void embed(const Tile& tile, const Vec* values, const Vec* offset, Index first, Index count) const {
        layers_.front().apply(values + first * channels_, tile.tokens + first * width_, count, tile.packed);
        const Index width = width_;
        for (Index token = first; token < first + count; ++token) {
            Vec* column = tile.tokens + token * width;
            const float* position = &position_[token * width];
            for (Index feature = 0; feature < width; ++feature) column[feature] += position[feature] + offset[feature];
        }
    }

    void finish_block(const Tile& tile, Index block, Index first, Index count) const {
        Vec* tokens = tile.tokens + first * width_;
        layer(block, MIX).apply(tile.attended + first * width_, tile.narrow, count, tile.packed);
        add_gated(tile.narrow, count, slot(tile, block, GATE), tokens);
        modulate(tokens, count, slot(tile, block, MLP_SHIFT), slot(tile, block, MLP_SCALE), tile.narrow);
        layer(block, UP).apply(tile.narrow, tile.wide, count, tile.packed);
        apply_silu(tile.wide, tile.wide, count * layer(block, UP).outputs);
        layer(block, DOWN).apply(tile.wide, tile.narrow, count, tile.packed);
        add_gated(tile.narrow, count, slot(tile, block, MLP_GATE), tokens);
    }

    void attend(const Tile& tile) const {
        const Index head_size = width_ / heads_;
        for (Index start = 0; start < width_; start += head_size)
            attend_head({tile.qkv + start, 1, 3 * width_}, width_, head_size, horizon_, tile.scores,
                        {tile.attended + start, 1, width_});
    }

    void modulate(const Vec* tokens, Index count, const Vec* shift, const Vec* scale, Vec* result) const {
        for (const Index width = width_; count--; tokens += width, result += width) {
            const Moments moments(tokens, width);
            for (Index feature = 0; feature < width; ++feature)
                result[feature] = fma(moments.normalise(tokens[feature]), 1.f + scale[feature], shift[feature]);
        }
    }

    void add_gated(const Vec* update, Index count, const Vec* gate, Vec* tokens) const {
        for (const Index width = width_; count--; tokens += width, update += width)
            for (Index feature = 0; feature < width; ++feature)
                tokens[feature] = fma(gate[feature], update[feature], tokens[feature]);
    }

    const LaneLinear<FastOperands>& layer(Index block, Layer which) const {
        return layers_[1 + block * BLOCK_LAYERS + which];
    }

    const Vec* slot(const Tile& tile, Index block, BlockSlot which) const {
        return tile.slots + (block * BLOCK_SLOTS + which) * width_;
    }

    const Layers<LaneLinear<FastOperands>> layers_;
    const std::vector<float> sigmas_;
    const Index horizon_, heads_, width_, channels_, depth_, modulation_size_;
    const std::vector<float> position_, level_modulation_;
};
