// What the denoiser's training and its sampler share. Each lane holds one branch.

struct DenoiserParts {
    enum Layer : Index { QKV, MIX, UP, DOWN, BLOCK_LAYERS };
    enum BlockSlot : Index { SHIFT, SCALE, GATE, MLP_SHIFT, MLP_SCALE, MLP_GATE, BLOCK_SLOTS };
    enum OuterSlot : Index { OFFSET, HEAD_SHIFT, HEAD_SCALE, OUTER_SLOTS };

    // Matrices are features × tokens. The head has `size` queries, and its keys and values follow `width` rows apart.
    // `scratch` is left with each query's probabilities.
    static void attend_head(Grid<const Vec> queries, Index width, Index size, Index tokens, Vec* scratch,
                            Rows attended) {
        const Rows scores{scratch, 1, tokens};  // key × query
        Product<Vec, Vec>{queries.from(width, 0).transposed(), queries, scores}.compute(tokens, tokens, size);
        softmax(scratch, tokens, float(1 / std::sqrt(double(size))));
        Product<Vec, Vec>{queries.from(2 * width, 0), scores, attended}.compute(size, tokens, tokens);
    }

private:
    // Of each of `size` columns of `size` scores.
    static void softmax(Vec* scores, Index size, float scale) {
        for (Vec* column = scores; column < scores + size * size; column += size) {
            Vec highest = column[0];
            for (Index key = 1; key < size; ++key) highest = at_least(highest, column[key]);
            for (Index key = 0; key < size; ++key) column[key] -= highest;
        }
        apply_exp(scores, size * size, scale);
        for (Vec* column = scores; column < scores + size * size; column += size) {
            const Vec share = 1.f / sum_of(size, [=](Index key) { return column[key]; });
            for (Index key = 0; key < size; ++key) column[key] *= share;
        }
    }
};
