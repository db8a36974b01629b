// bgtool.models.decision_transformer.DecisionTransformer on one sequence.

class DtNetwork {
public:
    enum Kind : Index { RETURN, STATE, ACTION, KINDS };  // A step's tokens.

    // The first `steps` steps of a window, of which those from `first_predicted` on need an action.
    struct Sequence {
        const DtContext& context;
        Index number, steps, first_predicted;
        Dropout dropout;

        Index first_step() const { return number * context.steps; }
        Selection all() const { return {0, 1, KINDS * steps - 1}; }  // Nothing looks at the last action.
        Selection of_kind(Index kind) const { return {kind, KINDS, steps - (kind == ACTION)}; }
        Selection predicted() const { return {KINDS * first_predicted + STATE, KINDS, steps - first_predicted}; }
    };

    // One thread's memory.
    struct Workspace {
        std::vector<Matrix> inputs;  // By kind.
        std::vector<CausalBlock::Memory> blocks;
        Matrix tokens, scratch, logits;
        RowNorm::Memory embed_norm, head_norm;
        CausalBlock::Inner d_inner;
        Buffer<Vec> gradient;

        Workspace(const DtNetwork& of, Index steps)
            : tokens(KINDS * steps, of.vectors_),
              scratch(KINDS * steps, of.vectors_),
              logits(steps, vectors_for(of.action_size())),
              embed_norm(KINDS * steps, of.vectors_),
              head_norm(steps, of.vectors_),
              d_inner(of.sizes_, of.plan_.wanted ? KINDS * steps : 0),
              gradient(of.gradient_size()) {
            for (Index kind = 0; kind < KINDS; ++kind) inputs.emplace_back(steps, vectors_for(of.input_size(kind)));
            while (blocks.size() < of.blocks_.size()) blocks.emplace_back(of.sizes_, KINDS * steps, of.plan_.rounded);
        }
    };

    DtNetwork(const DtWeights& weights, GradientPlan plan)
        : weights_(weights),
          plan_(plan),
          sizes_(weights.layers[EMBED_NORM].outputs, weights.heads),
          vectors_(sizes_.width.vectors()),
          embed_norm_(weights.layers[EMBED_NORM], plan_),
          head_norm_(weights.layers[HEAD_NORM], plan_),
          head_(weights.layers[HEAD], sizes_.width, {action_size()}, plan_) {
        for (Index kind = 0; kind < KINDS; ++kind)
            embeddings_.emplace_back(weights.layers[kind], Layout{input_size(kind)}, sizes_.width, plan_);
        for (Index at = FIRST_BLOCK; at < std::ssize(weights.layers); at += CausalBlock::LAYERS)
            blocks_.emplace_back(&weights.layers[at], sizes_, plan_);
    }

    Index width() const { return sizes_.width.size(); }
    Index action_size() const { return input_size(ACTION); }
    Index gradient_size() const { return plan_.wanted ? plan_.size : 0; }
    Index cost(Index steps) const { return KINDS * steps * plan_.size * LANES; }

    // Leaves the predicted steps' actions, before their tanh, in `work.logits`.
    void forward(const Sequence& sequence, const Workspace& work) const {
        const Selection all = sequence.all(), predicted = sequence.predicted();
        embed(sequence, work);
        embed_norm_.forward(work.tokens, all.count, work.embed_norm);
        sequence.dropout.split(0).apply(work.embed_norm.output, all, vectors_, work.tokens);
        for (Index block = 0; block < std::ssize(blocks_); ++block)
            blocks_[block].forward(work.tokens, all.count, updated_by(block, sequence),
                                   sequence.dropout.split(1 + block), work.blocks[block], work.scratch);
        head_norm_.forward(predicted.of(work.tokens), predicted.count, work.head_norm);
        head_.forward(work.head_norm.output, work.logits, predicted.count);
    }

    // From the logits' gradient in `work.logits`, adds to `work.gradient`, and to `d_times` (steps × width) the
    // gradient of each step's timestep embedding.
    void backward(const Sequence& sequence, const Workspace& work, float* d_times) const {
        const Selection all = sequence.all(), predicted = sequence.predicted();
        const Rows d_tokens = work.tokens;
        clear_rows(d_tokens, all.count, vectors_);
        head_.backward(work.head_norm.output, work.logits, work.scratch, predicted.count, work.gradient);
        head_norm_.backward(work.head_norm, work.scratch, predicted.of(d_tokens), predicted.count, work.gradient);
        for (Index block = std::ssize(blocks_) - 1; block >= 0; --block)
            blocks_[block].backward(d_tokens, all.count, updated_by(block, sequence), sequence.dropout.split(1 + block),
                                    work.blocks[block], work.d_inner, work.scratch, work.gradient);
        sequence.dropout.split(0).apply(d_tokens, all, vectors_, work.scratch);
        clear_rows(d_tokens, all.count, vectors_);
        embed_norm_.backward(work.embed_norm, work.scratch, d_tokens, all.count, work.gradient);
        for (Index kind = 0; kind < KINDS; ++kind) {
            const Selection chosen = sequence.of_kind(kind);
            embeddings_[kind].add_gradient(work.inputs[kind], chosen.of(d_tokens), chosen.count, work.gradient);
        }
        for (Index token = 0; token < all.count; ++token)
            add_floats(floats(d_tokens[token]), width(), d_times + token / KINDS * width());
    }

    // All but the timestep table's.
    void write_gradient(const Vec* gradient) const {
        for (const auto& embedding : embeddings_) embedding.write_gradient(gradient);
        for (const auto& block : blocks_) block.write_gradient(gradient);
        embed_norm_.write_gradient(gradient);
        head_norm_.write_gradient(gradient);
        head_.write_gradient(gradient);
    }

private:
    enum Layer : Index { EMBED_NORM = KINDS, HEAD_NORM, HEAD, FIRST_BLOCK };

    Index input_size(Index kind) const { return weights_.layers[kind].inputs; }

    Selection updated_by(Index block, const Sequence& sequence) const {
        return block + 1 < std::ssize(blocks_) ? sequence.all() : sequence.predicted();
    }

    void embed(const Sequence& sequence, const Workspace& work) const {
        const DtContext& context = sequence.context;
        const float* const sources[KINDS]{context.returns, context.states, context.actions};
        for (Index kind = 0; kind < KINDS; ++kind) {
            const Selection chosen = sequence.of_kind(kind);
            const Index size = input_size(kind);
            for (Index step = 0; step < chosen.count; ++step)
                Layout{size}.spread(sources[kind] + (sequence.first_step() + step) * size, work.inputs[kind][step]);
            embeddings_[kind].forward(work.inputs[kind], chosen.of(work.tokens), chosen.count);
        }
        for (Index token = 0; token < sequence.all().count; ++token) {
            const Index timestep = context.timesteps[sequence.first_step() + token / KINDS];
            add_floats(weights_.timestep_table + timestep * width(), width(), floats(work.tokens[token]));
        }
    }

    const DtWeights& weights_;
    GradientPlan plan_;
    const CausalBlock::Sizes sizes_;
    const Index vectors_;
    const RowNorm embed_norm_, head_norm_;
    const RowLinear head_;
    std::vector<RowLinear> embeddings_;
    std::vector<CausalBlock> blocks_;
};
