// bgtool.training.soap.Soap's step. Of each Gram matrix it updates the lower triangle, which is all that is read.

inline void adam_in_place(float* __restrict gradient, float* __restrict momentum, float* __restrict variance,
                          Index count, SoapRates rates) {
    for (Index at = 0; at < count; ++at) {
        momentum[at] += (1 - rates.momentum) * (gradient[at] - momentum[at]);
        variance[at] += (1 - rates.decay) * (gradient[at] * gradient[at] - variance[at]);
        gradient[at] = -rates.size * momentum[at] / (std::sqrt(variance[at]) + rates.epsilon);
    }
}

inline void soap_update(const SoapWeight& of, SoapRates rates) {
    const Index rows = of.rows, columns = of.columns, count = rows * columns;
    const Index longest = of.left || of.right ? std::max(rows, columns) : 0;
    const DenseProduct product(longest, longest);
    const Buffer<float> first(count, UNSET), second(count, UNSET);
    const Grid<const float> gradient{of.gradient, columns}, left{of.left, rows}, right{of.right, columns};
    Grid<float> current{first, columns}, spare{second, columns};
    const auto replace = [&](Grid<const float> a, Grid<const float> b, Index depth) {
        product.compute(a, b, spare, {rows, columns, depth});
        std::swap(current, spare);
    };

    if (of.right) replace(gradient, right, columns);
    else std::copy_n(of.gradient, count, current.data);
    if (of.left) replace(left.transposed(), current, rows);
    adam_in_place(current.data, of.momentum, of.variance, count, rates);
    if (of.left) {
        replace(left, current, rows);
        product.compute(gradient, gradient.transposed(), {of.left_gram, rows}, {rows, rows, columns, true},
                        rates.decay);
    }
    if (!of.right) return add_floats(current.data, count, of.value);
    product.compute(current, right.transposed(), {of.value, columns}, {rows, columns, columns}, 1);
    product.compute(gradient.transposed(), gradient, {of.right_gram, columns}, {columns, columns, rows, true},
                    rates.decay);
}

inline void soap_step(const std::vector<SoapWeight>& weights, SoapRates rates, int threads) {
    Index cost = 0;
    for (const auto& of : weights) cost += 3 * of.rows * of.columns * (!!of.left * of.rows + !!of.right * of.columns);
    share(std::ssize(weights), cost / std::max(std::ssize(weights), Index{1}), threads, [&](Tasks& tasks) {
        [[maybe_unused]] const FlushDenormals flush;
        for (Index number; tasks.claim(number);) soap_update(weights[number], rates);
    });
}
