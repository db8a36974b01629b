// bgtool.models.mlp.Mlp's forward, with one row in each lane.

class LaneMlp final : public Mlp {
public:
    explicit LaneMlp(const MlpWeights& source)
        : layers_(source.layers),
          frequencies_(source.frequencies),
          waves_(source.waves),
          norm_(source.norm),
          angles_(waves_ * std::ssize(frequencies_)),
          inputs_(layers_.front().inputs - 2 * angles_) {}

    void run(const float* inputs, float* outputs, Index rows, int threads) const override {
        share(ceil_divide(rows, ROWS), ROWS * layers_.weights, threads, [&](Tasks& tasks) {
            [[maybe_unused]] const FlushDenormals flush;
            const Buffer<Vec> first(TILE_COLUMNS * layers_.widest), second(first.size());
            for (Index task; tasks.claim(task);) {
                const Index row = task * ROWS;
                forward(inputs + row * inputs_, outputs + row * layers_.back().outputs,
                        std::min(Index{ROWS}, rows - row), first, second);
            }
        });
    }

private:
    static constexpr Index ROWS = TILE_COLUMNS * LANES;

    void forward(const float* inputs, float* outputs, Index rows, Vec* current, Vec* next) const {
        const Index columns = vectors_for(rows), features = layers_.front().inputs;
        for (Index row = 0; row < columns * LANES; ++row)  // Spare lanes repeat the last row.
            load_lane(inputs + std::min(row, rows - 1) * inputs_, inputs_, row % LANES,
                      current + row / LANES * features);
        for (Index column = 0; column < columns; ++column) add_waves(current + column * features);
        for (const auto& layer : layers_) {
            layer.apply(current, next, columns);
            std::swap(current, next);
            if (&layer == &layers_.back()) break;
            for (Index column = 0; column < columns; ++column)
                activate(current + column * layer.outputs, layer.outputs);
        }
        const Index size = layers_.back().outputs;
        for (Index row = 0; row < rows; ++row)
            store_lane(current + row / LANES * size, size, row % LANES, outputs + row * size);
    }

    void add_waves(Vec* column) const {
        Vec* sine = column + inputs_;
        for (Index wave = 0; wave < waves_; ++wave)
            for (const float frequency : frequencies_) {
                sine_and_cosine(column[wave] * frequency, sine[0], sine[angles_]);
                ++sine;
            }
    }

    void activate(Vec* column, Index size) const {
        if (norm_) {
            const Moments moments(column, size);
            for (Index feature = 0; feature < size; ++feature) column[feature] = moments.normalise(column[feature]);
        }
        apply_silu(column, size);
    }

    const LaneLayers<Fp32Operands> layers_;
    const std::vector<float> frequencies_;
    const Index waves_;
    const bool norm_;
    const Index angles_, inputs_;
};
