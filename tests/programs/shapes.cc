// Virtual calls through one base and through a second, and exceptions that pass through destructors.
#include <cstdio>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

struct Shape {
    virtual int area() const = 0;
    virtual int corners() const = 0;
    virtual ~Shape() = default;
};

struct Named {
    virtual std::string name() const = 0;
    virtual ~Named() = default;
};

struct Square : Shape, Named {
    int side;
    explicit Square(int side) : side(side) {}
    int area() const override { return side < 4 ? side * side : throw std::out_of_range("too wide"); }
    int corners() const override { return 4; }
    std::string name() const override { return "square " + std::to_string(side); }
};

struct Dot : Shape, Named {
    int area() const override { throw 0; }
    int corners() const override { return 0; }
    std::string name() const override { return "dot"; }
};

struct Farewell {
    const char *text;
    ~Farewell() { std::puts(text); }
};

__attribute__((noinline)) int measure(const Shape &shape) {
    Farewell farewell{"measured"};
    return shape.area() + shape.corners();
}

__attribute__((noinline)) void introduce(const Named &named) { std::puts(named.name().c_str()); }

template <class Kind> void try_out(const Kind &shape, std::vector<std::function<void()>> &later) {
    introduce(shape);
    try {
        later.push_back([size = measure(shape)] { std::printf("size %d\n", size); });
    } catch (const std::exception &error) {
        later.push_back([text = std::string(error.what())] { std::puts(text.c_str()); });
    }
}

int main(int count, char **) {
    std::vector<std::function<void()>> later;
    for (int side = count; side < 6; side++) try_out(*std::make_shared<Square>(side), later);
    try {
        try_out(Dot(), later);
    } catch (int) {
        for (auto &action : later) action();
    }
}
