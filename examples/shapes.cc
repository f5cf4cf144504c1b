// Lists its own return addresses: `shapes all`, or `shapes virtual` for those of virtual calls.
// A virtual method then shows where it really returns to.
#include <cstdio>
#include <cstring>

#include "ldmark.h"

struct Shape {
    virtual int area() const = 0;
};

struct Square : Shape {
    int area() const override {
        std::printf("area returns to %p\n", __builtin_return_address(0));
        return 4;
    }
};

// A call through this compiles to the same instructions as a virtual call. Only the compiler can tell them apart.
struct Handle {
    const struct Operations *operations;
};
struct Operations {
    int (*area)(const Handle *);
};

[[gnu::noinline]] int by_class(const Shape *shape) { return shape->area() + 1; }
[[gnu::noinline]] int by_table(const Handle *handle) { return handle->operations->area(handle) + 1; }

static void list_return_addresses(bool only_virtual) {
    ldmark_call call;
    for (size_t i = 0; ldmark_get_call(ldmark_own_table(), i, &call); i++)
        if (call.return_address && (call.is_virtual || !only_virtual))
            std::printf("return address %p in %s, from %s\n", call.return_address, call.function,
                        call.is_virtual ? call.class_name : *call.callee ? call.callee : "a pointer");
}

int main(int argc, char **argv) {
    std::printf("main is at %p\n", reinterpret_cast<void *>(main));
    list_return_addresses(argc > 1 && std::strcmp(argv[1], "virtual") == 0);

    const Square square;
    const Operations operations = {[](const Handle *) { return 9; }};
    const Handle handle = {&operations};
    return by_class(&square) + by_table(&handle) != 15;
}
