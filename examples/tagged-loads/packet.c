/* Ordinary code, with no marks. The pass adds them. */
#include <stdint.h>

struct packet {
    uint64_t sequence;
    uint32_t length;
    uint16_t port;
    uint8_t flags;
};

uint64_t checksum(const struct packet *packet) {
    uint64_t sum = packet->sequence;
    sum += packet->length;
    sum += packet->port;
    return sum + packet->flags;
}

int main(void) {
    struct packet packet = {1, 2, 3, 4};
    return checksum(&packet) != 10;
}
