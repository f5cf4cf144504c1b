/* Runs a PE or Mach-O program that imports nothing and has no pointers in its data, wherever there is room for it.
 * Its status is what its entry point returns.
 */
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

enum { MOST = 1 << 24, SEGMENT_COMMAND = 0x19, MAIN_COMMAND = 0x28 };

static unsigned char file[MOST];

static uint64_t number(size_t offset, size_t size) {
    uint64_t value = 0;
    memcpy(&value, file + offset, size);
    return value;
}

/* Each of these returns the offset of the entry point. */
static uint64_t load_pe(unsigned char *memory) {
    size_t header = number(60, 4);
    size_t section = header + 24 + number(header + 20, 2);
    memcpy(memory, file, number(header + 84, 4));
    for (uint64_t left = number(header + 6, 2); left > 0; left--, section += 40)
        memcpy(memory + number(section + 12, 4), file + number(section + 20, 4), number(section + 16, 4));
    return number(header + 40, 4);
}

static uint64_t load_mach_o(unsigned char *memory) {
    const uint64_t base = 1ull << 32;
    uint64_t entry = 0;
    size_t command = 32;
    for (uint64_t left = number(16, 4); left > 0; left--, command += number(command + 4, 4)) {
        if (number(command, 2) == SEGMENT_COMMAND && number(command + 24, 8) >= base)
            memcpy(memory + (number(command + 24, 8) - base), file + number(command + 40, 8), number(command + 48, 8));
        if (number(command, 2) == MAIN_COMMAND) entry = number(command + 8, 8);
    }
    return entry;
}

int main(int count, char **words) {
    FILE *program = count == 2 ? fopen(words[1], "rb") : NULL;
    unsigned char *memory = mmap(NULL, MOST, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (!program || !fread(file, 1, MOST, program) || memory == MAP_FAILED) return 127;
    uint64_t entry = file[0] == 'M' ? load_pe(memory) : load_mach_o(memory);
    __builtin___clear_cache((char *)memory, (char *)memory + MOST);
    return ((int (*)(void))(memory + entry))();
}
