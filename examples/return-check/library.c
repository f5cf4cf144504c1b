/* The library needs no marks and no header: its table comes from the link. */
void twice(void (*callback)(const char *)) {
    for (volatile int i = 0; i < 2; i++) callback("the library");
}
