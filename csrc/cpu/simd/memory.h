// Aligned storage.

constexpr Index ceil_divide(Index count, Index size) { return (count + size - 1) / size; }
constexpr Index vectors_for(Index floats) { return ceil_divide(floats, LANES); }

inline float* floats(Vec* vectors) { return reinterpret_cast<float*>(vectors); }
inline const float* floats(const Vec* vectors) { return reinterpret_cast<const float*>(vectors); }

constexpr struct Unset {
} UNSET;

// Zeroed unless UNSET, and aligned to a cache line. std::vector would be compiled without this path's vector alignment.
template <class Element>
class Buffer {
public:
    Buffer(Index size, Unset)
        : data_(static_cast<Element*>(::operator new(size * sizeof(Element), ALIGNMENT))), size_(size) {}
    explicit Buffer(Index size = 0) : Buffer(size, UNSET) { clear(); }
    Buffer(Buffer&& other) noexcept : data_(std::exchange(other.data_, nullptr)), size_(other.size_) {}
    Buffer& operator=(Buffer&& other) noexcept {
        std::swap(data_, other.data_);
        std::swap(size_, other.size_);
        return *this;
    }
    ~Buffer() { ::operator delete(data_, ALIGNMENT); }

    operator Element*() const { return data_; }
    Index size() const { return size_; }
    void clear() { std::memset(data_, 0, size_ * sizeof(Element)); }

private:
    static constexpr std::align_val_t ALIGNMENT{64};
    Element* data_;
    Index size_;
};

inline Grid<const float> scalars(Rows rows) { return elements<Vec>(rows); }

// An odd number of cache lines, so that a column's elements spread over all the sets of the cache.
constexpr Index padded_row(Index vectors) {
    constexpr Index LINE = 64 / sizeof(Vec);
    return (ceil_divide(vectors, LINE) | 1) * LINE;
}

struct Matrix : Rows {
    Matrix(Index rows, Index vectors) : Rows{nullptr, padded_row(vectors)}, storage_(rows * row_step) {
        data = storage_;
    }

private:
    Buffer<Vec> storage_;
};

inline void add_floats(const float* terms, Index count, float* sums) {
    for (Index at = 0; at < count; ++at) sums[at] += terms[at];
}

inline void clear_rows(Rows rows, Index count, Index vectors) {
    for (Index row = 0; row < count; ++row) std::fill_n(floats(rows[row]), vectors * LANES, 0.f);
}
