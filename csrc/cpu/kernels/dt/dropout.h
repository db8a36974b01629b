// Counter-based dropout: whether an element is kept is a hash of the key and its place, so the backward pass draws the
// mask again, and every path and thread count draws the same one.

class Dropout {
public:
    Dropout(double rate, std::uint64_t key)
        : key_(key), threshold_(std::int32_t(rate * 0x1p24)), scale_(rate < 1 ? float(1 / (1 - rate)) : 0) {}

    // An independent stream: SplitMix64's output number `part`.
    Dropout split(Index part) const {
        Dropout stream = *this;
        std::uint64_t& key = stream.key_;
        key += std::uint64_t(part + 1) * 0x9e3779b97f4a7c15;
        key = (key ^ key >> 30) * 0xbf58476d1ce4e5b9;
        key = (key ^ key >> 27) * 0x94d049bb133111eb;
        key ^= key >> 31;
        return stream;
    }

    // 0 or 1 / (1 - rate) for each of a row's `columns`. The mixing is MurmurHash3's finaliser, keyed twice.
    Vec factors(Index row, Ints columns) const {
        if (threshold_ == 0) return splat(scale_);
        Bits bits = (Bits)columns + (std::uint32_t(row) * 0x9e3779b1 + std::uint32_t(key_));
        bits = (bits ^ bits >> 16) * 0x85ebca6b;
        bits = (bits ^ bits >> 13 ^ std::uint32_t(key_ >> 32)) * 0xc2b2ae35;
        return (Ints)(bits >> 8) < threshold_ ? Vec{} : splat(scale_);
    }

    // result = dropout(values) + addend, for the chosen tokens' rows.
    void apply(Rows values, Selection chosen, Index vectors, Rows result, Grid<const Vec> addend = NOTHING) const {
        const Dropout local = *this;  // The stores can't alias a copy, so it stays in registers.
        for (Index row = 0; row < chosen.count; ++row) {
            Ints columns = lane_numbers();
            for (Index at = 0; at < vectors; ++at, columns += int(LANES))
                result[row][at] = fma(values[row][at], local.factors(chosen.token(row), columns), addend(row, at));
        }
    }

private:
    std::uint64_t key_;
    std::int32_t threshold_;
    float scale_;
};
