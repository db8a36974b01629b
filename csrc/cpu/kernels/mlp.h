// bgtool.models.mlp.Mlp, forward and backward. A strip is STRIP rows: TILE_COLUMNS vectors for each feature.

class LaneMlp {
public:
    explicit LaneMlp(const MlpWeights& source)
        : source_(source),
          layers_(source.layers),
          angles_(source.waves * source.frequency_count),
          inputs_(layers_.front().inputs - 2 * angles_),
          outputs_(layers_.back().outputs) {
        for (const auto& layer : layers_) {
            kept_at_.push_back(kept_size_);
            kept_size_ += (layer.inputs + 1) * TILE_COLUMNS;
        }
    }

    Index memory_size(Index rows) const { return ceil_divide(rows, STRIP) * kept_size_ * LANES; }

    void forward(Inputs<const float, 1> given, float* outputs, float* memory, Index rows, int threads) const {
        const float* inputs = given[0];
        share(ceil_divide(rows, STRIP), STRIP * layers_.weights, threads, [&](Tasks& tasks) {
            [[maybe_unused]] const FlushDenormals flush;
            const Buffer<Vec> unkept(memory ? 0 : kept_size_, UNSET), scratch(2 * layers_.widest * TILE_COLUMNS, UNSET);
            for (Index strip; tasks.claim(strip);)
                forward_strip(inputs + strip * STRIP * inputs_, outputs + strip * STRIP * outputs_,
                              std::min(STRIP, rows - strip * STRIP),
                              memory ? reinterpret_cast<Vec*>(memory) + strip * kept_size_ : unkept, scratch);
        });
    }

    void backward(const float* memory, const float* d_outputs, Inputs<float, 1> d_given, Index rows,
                  int threads) const {
        float* d_inputs = d_given[0];
        share(ceil_divide(rows, BLOCK), 2 * BLOCK * layers_.weights, threads, [&](Tasks& tasks) {
            [[maybe_unused]] const FlushDenormals flush;
            const Workspace work(layers_.widest);
            for (Index number; tasks.claim(number);) {
                const Index row = number * BLOCK;
                const Block block{number, std::min(BLOCK, rows - row),
                                  reinterpret_cast<const Vec*>(memory) + row / STRIP * kept_size_};
                backward_block(block, d_outputs + row * outputs_, d_inputs ? d_inputs + row * inputs_ : nullptr, work);
            }
        });
    }

private:
    static constexpr Index BLOCK = 128, BLOCK_STEP = padded_row(BLOCK / LANES);

    struct Block {
        Index number, rows;
        const Vec* kept;
    };

    struct Workspace {
        Buffer<Vec> d_first, d_second, activations;  // Features × BLOCK_STEP.
        Buffer<Vec> d_strip, sigmoids;
        DenseProduct product;

        explicit Workspace(Index widest)
            : d_first(widest * BLOCK_STEP, UNSET),
              d_second(d_first.size(), UNSET),
              activations(d_first.size(), UNSET),
              d_strip(widest * TILE_COLUMNS, UNSET),
              sigmoids(d_strip.size(), UNSET),
              product(widest, BLOCK) {}
    };

    // Spare lanes hold zeros.
    static void load_strip(const float* dense, Index rows, Index size, Rows strip) {
        if (rows < STRIP) clear_rows(strip, size, TILE_COLUMNS);
        transpose({dense, size}, rows, size, {floats(strip.data), strip.row_step * LANES});
    }

    static void store_strip(const Vec* strip, Index rows, Index size, float* dense) {
        transpose({floats(strip), STRIP}, size, rows, {dense, size});
    }

    // `kept` gets each layer's input before its SiLU, followed by the norm's inverse deviation.
    void forward_strip(const float* inputs, float* outputs, Index rows, Vec* kept, Vec* scratch) const {
        load_strip(inputs, rows, inputs_, {kept, TILE_COLUMNS});
        for_each_angle([&](Index input, Index sine, Index cosine, float frequency) {
            sine_and_cosine(kept[input] * frequency, kept[sine], kept[cosine]);
        });
        const Vec* features = kept;
        for (Index at = 0;; ++at) {
            const auto& layer = layers_[at];
            const bool last = at + 1 == std::ssize(layers_);
            Vec* const sums = last ? scratch + layers_.widest * TILE_COLUMNS : kept + kept_at_[at + 1];
            layer.forward({features, TILE_COLUMNS}, {sums, TILE_COLUMNS}, TILE_COLUMNS);
            if (last) return store_strip(sums, rows, outputs_, outputs);
            for (Index column = 0; source_.norm && column < TILE_COLUMNS; ++column)
                normalise_column(sums + column, sums + column, layer.outputs, TILE_COLUMNS);
            apply_silu(sums, scratch, layer.outputs * TILE_COLUMNS);
            features = scratch;
        }
    }

    void backward_block(Block block, const float* d_outputs, float* d_inputs, const Workspace& work) const {
        const Index strips = ceil_divide(block.rows, STRIP);
        const auto rows_in = [&](Index strip) { return std::min(STRIP, block.rows - strip * STRIP); };
        const Rows activations{work.activations, BLOCK_STEP};
        Rows d_sums{work.d_first, BLOCK_STEP}, d_earlier{work.d_second, BLOCK_STEP};
        for (Index strip = 0; strip < strips; ++strip)
            load_strip(d_outputs + strip * STRIP * outputs_, rows_in(strip), outputs_,
                       d_sums.from(0, strip * TILE_COLUMNS));
        for (Index at = std::ssize(layers_) - 1; at >= 0; --at, std::swap(d_sums, d_earlier)) {
            const auto& layer = layers_[at];
            for (Index strip = 0; strip < strips; ++strip) {
                const Index column = strip * TILE_COLUMNS;
                const Vec* kept = block.kept + strip * kept_size_ + kept_at_[at];
                if (at > 0 || d_inputs)
                    layer.input_gradient(d_sums.from(0, column), {work.d_strip, TILE_COLUMNS}, TILE_COLUMNS);
                if (at > 0) {
                    activation_backward(kept, layer.inputs, work, activations.from(0, column),
                                        d_earlier.from(0, column));
                    continue;
                }
                if (d_inputs) input_backward(kept, work.d_strip, rows_in(strip), d_inputs + strip * STRIP * inputs_);
                for (Index feature = 0; layer.weight_gradient && feature < layer.inputs; ++feature)
                    std::copy_n(kept + feature * TILE_COLUMNS, TILE_COLUMNS, activations[feature] + column);
            }
            layer.add_gradient(block.number, d_sums, activations, block.rows, work.product);
        }
    }

    // Calls work(the places in a strip of an input, a sine of it and that cosine, the frequency).
    template <class Work>
    void for_each_angle(Work work) const {
        for (Index wave = 0, sine = inputs_; wave < source_.waves; ++wave)
            for (Index harmonic = 0; harmonic < source_.frequency_count; ++harmonic, ++sine)
                for (Index column = 0; column < TILE_COLUMNS; ++column)
                    work(wave * TILE_COLUMNS + column, sine * TILE_COLUMNS + column,
                         (sine + angles_) * TILE_COLUMNS + column, source_.frequencies[harmonic]);
    }

    void input_backward(const Vec* features, Vec* d, Index rows, float* d_inputs) const {
        for_each_angle([&](Index input, Index sine, Index cosine, float frequency) {
            d[input] += (d[sine] * features[cosine] - d[cosine] * features[sine]) * frequency;
        });
        store_strip(d, rows, inputs_, d_inputs);
    }

    // From the activations' gradient in `work.d_strip`. They are computed again, which is cheaper than keeping them.
    void activation_backward(const Vec* kept, Index size, const Workspace& work, Rows activations, Rows d_sums) const {
        const Grid<const Vec> units{kept, TILE_COLUMNS}, sigmoids{work.sigmoids, TILE_COLUMNS};
        const Rows d_activations{work.d_strip, TILE_COLUMNS};
        apply_sigmoid(kept, work.sigmoids, size * TILE_COLUMNS);
        for (Index feature = 0; feature < size; ++feature)
            for (Index column = 0; column < TILE_COLUMNS; ++column) {
                const Vec sigmoid = sigmoids[feature][column];
                const Vec activation = activations[feature][column] = units[feature][column] * sigmoid;
                d_sums[feature][column] = d_activations[feature][column] * silu_slope(activation, sigmoid);
            }
        for (Index column = 0; source_.norm && column < TILE_COLUMNS; ++column)
            norm_backward(units.from(0, column), d_sums.from(0, column), size,
                          [=](Index feature, Vec d_sum) { d_sums[feature][column] = d_sum; });
    }

    const MlpWeights& source_;
    const LiveLayers layers_;
    const Index angles_, inputs_, outputs_;
    std::vector<Index> kept_at_;
    Index kept_size_ = 0;
};
