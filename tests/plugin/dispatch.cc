// Each function's name says how many of its calls are virtual.
namespace geometry {
struct Shape {
    virtual int sides() const = 0;
    virtual int area(int scale) const = 0;
};
} // namespace geometry
using geometry::Shape;

struct Square final : Shape {
    int sides() const override { return 4; }
    int area(int scale) const override { return scale * scale; }
};

struct Large { long words[40]; };
struct Sink { virtual int take(Large, int, int, int, int, int, int, int) = 0; };

struct Handle;
struct Operations { int (*area)(Handle *, int); };
struct Handle { Operations *operations; };

static inline __attribute__((always_inline)) int inlined(Shape *shape) { return shape->sides(); }

extern "C" {
int one_plain(Shape *shape) { return shape->area(1) + 1; }
int one_tail(Shape *shape) { return shape->area(2); }
int two_inlined(Shape *first, Shape *second) { return inlined(first) * inlined(second); }
int one_of_two(Shape *shape, Handle *handle) {
    return (shape ? shape->area(1) : handle->operations->area(handle, 1)) + 1;
}
int one_with_large_arguments(Sink *sink, Large *large) { return sink->take(*large, 1, 2, 3, 4, 5, 6, 7) + 1; }
int one_that_may_throw(Shape *shape) {
    try { return shape->area(3); } catch (...) { return 0; }
}
int none_by_table(Handle *handle) { return handle->operations->area(handle, 1) + 1; }
int none_by_final_class(Square *square) { return square->area(1) + 1; }
}

int main() {
    Square square;
    return one_plain(&square) + one_tail(&square) + two_inlined(&square, &square) != 22;
}
