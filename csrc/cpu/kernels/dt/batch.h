// The Decision Transformer over a batch: its loss with all gradients, and its actions.

// The batch is cut into at most this many shards, whatever the thread count, and their gradients are added in order.
constexpr Index MOST_SHARDS = 16;

// The sequence's share of the loss. Replaces the logits with their gradient.
inline double squared_error(Rows logits, const float* actions, const std::uint8_t* mask, Index steps, Index size,
                            double weight) {
    double loss = 0;
    for (Index step = 0; step < steps; ++step)
        for (Index at = 0; at < size; ++at) {
            float& logit = floats(logits[step])[at];
            const double action = std::tanh(logit), error = mask[step] ? action - actions[step * size + at] : 0;
            loss += weight * error * error;
            logit = float(2 * weight * error * (1 - action * action));
        }
    return loss;
}

inline double dt_gradients(const DtWeights& weights, const DtContext& context, const std::uint8_t* mask, double rate,
                           std::uint64_t seed, bool rounded, int threads) {
    const DtNetwork network(weights, {true, rounded});
    const Index all_steps = context.batch * context.steps, width = network.width(), actions = network.action_size();
    const double weight = 1 / double((all_steps - std::count(mask, mask + all_steps, 0)) * actions);
    const Index shard_size = ceil_divide(context.batch, MOST_SHARDS);
    const Dropout dropout = Dropout(rate, seed).split(0);
    const Buffer<Vec> gradient(network.gradient_size());
    double loss = 0;
    Turns turns;
    share(ceil_divide(context.batch, shard_size), 3 * shard_size * network.cost(context.steps), threads,
          [&](Tasks& tasks) {
              [[maybe_unused]] const FlushDenormals flush;
              DtNetwork::Workspace work(network, context.steps);
              Buffer<float> d_times(shard_size * context.steps * width);
              for (Index shard; tasks.claim(shard);) {
                  const Index begin = shard * shard_size, end = std::min(context.batch, begin + shard_size);
                  double shard_loss = 0;
                  for (Index number = begin; number < end; ++number) {
                      const Index first = number * context.steps;
                      Index steps = context.steps;
                      while (steps > 0 && !mask[first + steps - 1]) --steps;
                      if (steps == 0) continue;
                      const DtNetwork::Sequence sequence{context, number, steps, 0, dropout.split(number)};
                      network.forward(sequence, work);
                      shard_loss += squared_error(work.logits, context.actions + first * actions, mask + first, steps,
                                                  actions, weight);
                      network.backward(sequence, work, d_times + (number - begin) * context.steps * width);
                  }
                  turns.wait_for(shard);
                  loss += shard_loss;
                  add_floats(floats(work.gradient), gradient.size() * LANES, floats(gradient));
                  for (Index step = 0; step < (end - begin) * context.steps; ++step)
                      add_floats(d_times + step * width, width,
                                 weights.timestep_gradient + context.timesteps[begin * context.steps + step] * width);
                  turns.pass();
                  work.gradient.clear();
                  d_times.clear();
              }
          });
    network.write_gradient(gradient);
    return loss;
}

inline void dt_act(const DtWeights& weights, const DtContext& context, float* actions, int threads) {
    const DtNetwork network(weights, {});
    const Index size = network.action_size();
    share(context.batch, network.cost(context.steps), threads, [&](Tasks& tasks) {
        [[maybe_unused]] const FlushDenormals flush;
        const DtNetwork::Workspace work(network, context.steps);
        for (Index number; tasks.claim(number);) {
            network.forward({context, number, context.steps, context.steps - 1, Dropout(0, 0)}, work);
            for (Index at = 0; at < size; ++at) actions[number * size + at] = std::tanh(floats(work.logits[0])[at]);
        }
    });
}
