/* The only process: loads the module, prints where its sections went, and resets the machine. */
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/reboot.h>
#include <sys/syscall.h>
#include <termios.h>
#include <unistd.h>

static void print_sections(void) {
    DIR *folder = chdir("/sys/module/marked/sections") == 0 ? opendir(".") : NULL;
    for (struct dirent *entry; folder && (entry = readdir(folder));) {
        char address[32];
        FILE *file = fopen(entry->d_name, "r");
        if (file && fgets(address, sizeof address, file)) printf("section %s %s", entry->d_name, address);
    }
}

int main(void) {
    if (mount("sysfs", "/sys", "sysfs", 0, NULL)) perror("mount");
    if (syscall(SYS_finit_module, open("/marked.ko", O_RDONLY), "", 0)) perror("finit_module");
    print_sections();
    fflush(stdout);
    tcdrain(STDOUT_FILENO);
    return reboot(RB_AUTOBOOT);
}
