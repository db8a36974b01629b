// bgtool.models.decision_transformer.CausalBlock. All tokens give keys and values, but only the chosen are updated.

class CausalBlock {
public:
    enum Layer : Index { ATTENTION_NORM, QKV, MIX, MLP_NORM, UP, DOWN, LAYERS };

    struct Sizes {
        Layout width, heads, hidden;

        Sizes(Index features, Index head_count)
            : width{features}, heads{features / head_count, head_count}, hidden{4 * features} {}
        Layout keys_values() const { return {heads.group_size, 2 * heads.groups}; }
    };

    // The values inside a block, or their gradients.
    struct Inner {
        Matrix queries, keys_values, attended, hidden;

        Inner(const Sizes& sizes, Index tokens)
            : queries(tokens, sizes.heads.vectors()),
              keys_values(tokens, sizes.keys_values().vectors()),
              attended(tokens, sizes.heads.vectors()),
              hidden(tokens, sizes.hidden.vectors()) {}
        operator Attention::Operands() const { return {queries, keys_values, attended}; }
    };

    // What the forward pass leaves for the backward pass.
    struct Memory : Inner {
        RowNorm::Memory attention_norm, mlp_norm;
        Attention attention;
        Buffer<Bits> scratch;
        Bits* packed;  // Null where the layers multiply in float32.

        Memory(const Sizes& sizes, Index tokens, bool rounded)
            : Inner(sizes, tokens),
              attention_norm(tokens, sizes.width.vectors()),
              mlp_norm(tokens, sizes.width.vectors()),
              attention(sizes.heads, tokens),
              scratch(RowLinear::scratch_size(tokens, sizes.hidden.vectors() + 3 * sizes.heads.vectors()), UNSET),
              packed(rounded ? static_cast<Bits*>(scratch) : nullptr) {}
    };

    CausalBlock(const TrainedLayer* layers, const Sizes& sizes, GradientPlan& plan)
        : sizes_(sizes),
          attention_norm_(layers[ATTENTION_NORM], plan),
          mlp_norm_(layers[MLP_NORM], plan),
          query_(layers[QKV], sizes.width, sizes.heads, plan),
          key_value_(layers[QKV], sizes.width, sizes.keys_values(), plan, sizes.width.size()),
          mix_(layers[MIX], sizes.heads, sizes.width, plan),
          up_(layers[UP], sizes.width, sizes.hidden, plan),
          down_(layers[DOWN], sizes.hidden, sizes.width, plan) {}

    void forward(Rows tokens, Index count, Selection chosen, const Dropout& dropout, const Memory& memory,
                 Rows update) const {
        const Rows residual = chosen.of(tokens), hidden = memory.hidden;
        const Index rows = chosen.count, vectors = sizes_.width.vectors(), hidden_vectors = sizes_.hidden.vectors();
        attention_norm_.forward(tokens, count, memory.attention_norm);
        key_value_.forward(memory.attention_norm.output, memory.keys_values, count, memory.packed);
        query_.forward(chosen.of(memory.attention_norm.output), memory.queries, rows, memory.packed);
        memory.attention.forward(memory, chosen, dropout.split(IN_ATTENTION));
        mix_.forward(memory.attended, update, rows, memory.packed);
        dropout.split(AFTER_ATTENTION).apply(update, chosen, vectors, residual, residual);

        mlp_norm_.forward(residual, rows, memory.mlp_norm);
        up_.forward(memory.mlp_norm.output, hidden, rows, memory.packed);
        for (Index row = 0; row < rows; ++row)
            for (Index at = 0; at < hidden_vectors; ++at) hidden[row][at] = at_least(hidden[row][at], Vec{});
        down_.forward(hidden, update, rows, memory.packed);
        dropout.split(AFTER_MLP).apply(update, chosen, vectors, residual, residual);
    }

    // Turns `d_tokens` from the gradient of the block's output into that of its input.
    void backward(Rows d_tokens, Index count, Selection chosen, const Dropout& dropout, const Memory& memory,
                  const Inner& d, Rows scratch, Vec* gradient) const {
        const Rows d_residual = chosen.of(d_tokens), hidden = memory.hidden, d_hidden = d.hidden;
        const Index rows = chosen.count, vectors = sizes_.width.vectors(), hidden_vectors = sizes_.hidden.vectors();
        dropout.split(AFTER_MLP).apply(d_residual, chosen, vectors, scratch);
        down_.backward(hidden, scratch, d_hidden, rows, gradient, memory.packed);
        for (Index row = 0; row < rows; ++row)
            for (Index at = 0; at < hidden_vectors; ++at)
                d_hidden[row][at] = (Vec)((Ints)d_hidden[row][at] & (hidden[row][at] > 0));
        up_.backward(memory.mlp_norm.output, d_hidden, scratch, rows, gradient, memory.packed);
        mlp_norm_.backward(memory.mlp_norm, scratch, d_residual, rows, gradient);

        dropout.split(AFTER_ATTENTION).apply(d_residual, chosen, vectors, scratch);
        mix_.backward(memory.attended, scratch, d.attended, rows, gradient, memory.packed);
        clear_rows(d.keys_values, count, sizes_.keys_values().vectors());
        memory.attention.backward(memory, d, chosen, dropout.split(IN_ATTENTION));
        const Rows normed = memory.attention_norm.output;
        key_value_.backward(normed, d.keys_values, scratch, count, gradient, memory.packed);
        query_.backward(chosen.of(normed), d.queries, chosen.of(scratch), rows, gradient, memory.packed,
                        chosen.of(scratch));
        attention_norm_.backward(memory.attention_norm, scratch, d_tokens, count, gradient);
    }

    void write_gradient(const Vec* gradient) const {
        for (const auto* norm : {&attention_norm_, &mlp_norm_}) norm->write_gradient(gradient);
        for (const auto* linear : {&query_, &key_value_, &mix_, &up_, &down_}) linear->write_gradient(gradient);
    }

private:
    enum DropoutSite : Index { IN_ATTENTION, AFTER_ATTENTION, AFTER_MLP };

    Sizes sizes_;
    RowNorm attention_norm_, mlp_norm_;
    RowLinear query_, key_value_, mix_, up_, down_;
};
