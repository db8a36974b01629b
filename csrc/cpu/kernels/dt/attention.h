// Causal attention over one sequence, a strip of queries at a time. Scores are held key × query with the queries in
// the lanes, so the softmax never crosses lanes, and a strip stops at the last key that it can see.

class Attention {
public:
    struct Operands {
        Rows queries;      // Of the chosen tokens, as is `attended`.
        Rows keys_values;  // Of all tokens: every head's keys, then every head's values.
        Rows attended;
    };

    Attention(Layout heads, Index tokens)
        : heads_(heads),
          scale_(float(1 / std::sqrt(double(heads.group_size)))),
          strip_size_(tokens * TILE_COLUMNS),
          probabilities_(heads.groups * ceil_divide(tokens, STRIP) * strip_size_),
          dropped_(strip_size_),
          d_scores_(strip_size_),
          powers_(tokens),
          transposed_(heads.group_size * TILE_COLUMNS) {}

    void forward(const Operands& of, Selection chosen, const Dropout& dropout) const {
        for_each_strip(chosen, dropout, [&](const Strip& strip) {
            against_strip(strip, keys(of, strip), strip.of(of.queries), strip.probabilities);
            for (Index column = 0; column < strip.columns(); ++column) softmax(strip, column);
            mix_keys(strip, dropped(), values(of, strip), strip.of(of.attended));
        });
    }

    // Reads `d.attended`, writes `d.queries` and adds to `d.keys_values`.
    void backward(const Operands& of, const Operands& d, Selection chosen, const Dropout& dropout) const {
        for_each_strip(chosen, dropout, [&](const Strip& strip) {
            against_strip(strip, values(of, strip), strip.of(d.attended), d_scores());
            for (Index column = 0; column < strip.columns(); ++column) softmax_backward(strip, column);
            mix_keys(strip, d_scores(), keys(of, strip), strip.of(d.queries));
            add_mix_of_queries(strip, d_scores(), strip.of(of.queries), keys(d, strip));
            add_mix_of_queries(strip, dropped(), strip.of(d.attended), values(d, strip));
        });
    }

private:
    struct Strip {
        Index first_row, head_start;
        Selection queries;
        Rows probabilities;
        Dropout dropout;

        Index keys() const { return queries.token(queries.count - 1) + 1; }
        Index columns() const { return vectors_for(queries.count); }
        Rows of(Rows chosen) const { return chosen.from(first_row, head_start); }
        Ints tokens(Index column) const {
            return int(queries.token(column * LANES)) + lane_numbers() * int(queries.step);
        }
    };

    template <class Work>
    void for_each_strip(Selection chosen, const Dropout& dropout, Work work) const {
        Vec* probabilities = probabilities_;
        for (Index head = 0; head < heads_.groups; ++head)
            for (Index row = 0; row < chosen.count; row += STRIP, probabilities += strip_size_) {
                const Selection queries{chosen.token(row), chosen.step, std::min(STRIP, chosen.count - row)};
                work(Strip{
                    row, head * heads_.group_vectors(), queries, {probabilities, TILE_COLUMNS}, dropout.split(head)});
            }
    }

    // The dot product of each key's row with each query's.
    void against_strip(const Strip& strip, Rows by_key, Rows by_query, Rows result) const {
        float* transposed = floats(transposed_);
        const Index size = heads_.group_size;
        for (Index query = 0; query < strip.queries.count; ++query)
            for (Index feature = 0; feature < size; ++feature)
                transposed[feature * STRIP + query] = floats(by_query[query])[feature];
        Product<float, Vec>{scalars(by_key), {transposed_, TILE_COLUMNS}, result}.compute(strip.keys(), strip.columns(),
                                                                                          size);
    }

    void mix_keys(const Strip& strip, Rows weights, Rows by_key, Rows by_query) const {
        Product<float, Vec>{scalars(weights).transposed(), by_key, by_query}.compute(
            strip.queries.count, heads_.group_vectors(), strip.keys());
    }

    void add_mix_of_queries(const Strip& strip, Rows weights, Rows by_query, Rows by_key) const {
        Product<float, Vec>{scalars(weights), by_query, by_key, by_key}.compute(strip.keys(), heads_.group_vectors(),
                                                                                strip.queries.count);
    }

    // Turns scores into probabilities in place, and leaves them with dropout in `dropped_`.
    void softmax(const Strip strip, Index column) const {
        const Rows scores = strip.probabilities.from(0, column), kept = dropped().from(0, column);
        const Ints tokens = strip.tokens(column);
        const Index keys = strip.keys();
        Vec highest = *scores[0], *powers = powers_;
        for (int key = 1; key < keys; ++key)
            highest = at_least(highest, tokens < key ? splat(-INFINITE) : *scores[key]);
        for (int key = 0; key < keys; ++key) powers[key] = *scores[key] - highest;
        apply_exp(powers, keys, scale_);
        for (int key = 0; key < keys; ++key) *scores[key] = tokens < key ? Vec{} : powers[key];
        const Vec share = 1.f / sum_of(keys, [=](Index key) { return *scores[key]; });
        for (Index key = 0; key < keys; ++key)
            *kept[key] = (*scores[key] *= share) * strip.dropout.factors(key, tokens);
    }

    // Turns the gradient of the dropped probabilities into that of the scores, and fills `dropped_` again.
    void softmax_backward(const Strip strip, Index column) const {
        const Rows probabilities = strip.probabilities.from(0, column);
        const Rows kept = dropped().from(0, column), d = d_scores().from(0, column);
        const Ints tokens = strip.tokens(column);
        const Index keys = strip.keys();
        const float scale = scale_;
        for (Index key = 0; key < keys; ++key)
            *d[key] *= *kept[key] = *probabilities[key] * strip.dropout.factors(key, tokens);
        const Vec expected = sum_of(keys, [=](Index key) { return *d[key]; });
        for (Index key = 0; key < keys; ++key) *d[key] = fma(*probabilities[key], -expected, *d[key]) * scale;
    }

    Rows keys(const Operands& of, const Strip& strip) const { return of.keys_values.from(0, strip.head_start); }
    Rows values(const Operands& of, const Strip& strip) const { return keys(of, strip).from(0, heads_.vectors()); }
    Rows dropped() const { return {dropped_, TILE_COLUMNS}; }
    Rows d_scores() const { return {d_scores_, TILE_COLUMNS}; }

    Layout heads_;
    float scale_;
    Index strip_size_;
    Buffer<Vec> probabilities_, dropped_, d_scores_, powers_, transposed_;
};
