#!/usr/bin/env bash
# Builds Linux with a mark in the core and two in a module, boots it, and compares the addresses that it prints with
# ldmark's. It takes some minutes, so `cargo test` leaves it out.
#
# Usage: tests/kernel/run.sh FOLDER
#
# ldmark must be on PATH. It needs Debian's linux-source-6.1, qemu-system-x86, flex, bison, bc and libelf-dev. A kernel
# tree that is already in FOLDER is used again.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
mkdir -p "${1:?usage: tests/kernel/run.sh FOLDER}"
cd "$1"
[[ -d linux-source-6.1 ]] || tar xf /usr/src/linux-source-6.1.tar.xz
cd linux-source-6.1

configure() {
    local option
    make -s tinyconfig >/dev/null
    for option in 64BIT PRINTK TTY SERIAL_8250 SERIAL_8250_CONSOLE BLK_DEV_INITRD BINFMT_ELF SYSFS MODULES KALLSYMS; do
        scripts/config --enable "$option"
    done
    make -s olddefconfig
}

add_marks() {
    mkdir -p kernel/marks
    ldmark header >kernel/marks/ldmark.h
    cp "$here/core.c" kernel/marks/core.c
    cp "$here/module.c" kernel/marks/marked.c
    printf '%s\n' 'obj-y += core.o' 'obj-m += marked.o' >kernel/marks/Makefile
    grep -q marks/ kernel/Makefile || echo 'obj-y += marks/' >>kernel/Makefile
}

boot() {
    gcc -O2 -static "$here/init.c" -o ../init
    printf '%s\n' 'dir /dev 755 0 0' 'nod /dev/console 600 0 0 c 5 1' 'dir /sys 755 0 0' 'file /init ../init 755 0 0' \
        'file /marked.ko kernel/marks/marked.ko 644 0 0' | usr/gen_init_cpio - >../initrd
    timeout 300 qemu-system-x86_64 -nodefaults -display none -serial stdio -no-reboot -kernel arch/x86/boot/bzImage \
        -initrd ../initrd -append 'console=ttyS0 panic=-1' </dev/null | tr -d '\r' >../console.log
}

# The address on the console's line that starts with these two words.
printed() { awk -v first="$1" -v second="$2" '$1 == first && $2 == second { print $3 }' ../console.log; }

# Compares an address that the kernel printed with the answer of `ldmark lookup ARGUMENTS...`.
expect() {
    local running=$1 answer
    shift
    answer=$(ldmark lookup "$@" | awk '$2 == "mark" { print $1 }')
    echo "$2: the kernel says 0x$running, and ldmark $answer"
    [[ -n $running && 0x$running == "$answer" ]]
}

[[ -e .config ]] || configure
add_marks
ldmark run --only=vmlinux --require=in_core --strict -- make -s -j"$(nproc)" vmlinux
ldmark run --only=marked.ko --require=in_module,in_module_init --strict -- make -s -j"$(nproc)" modules
make -s -j"$(nproc)" bzImage
boot

expect "$(printed running in_core)" vmlinux in_core
expect "$(printed table in_core)" vmlinux in_core
mkdir -p ../sections
awk '$1 == "section" { print $3 >("../sections/" $2) }' ../console.log
expect "$(printed running in_module)" kernel/marks/marked.ko in_module --sections-from ../sections
expect "$(printed running in_module_init)" kernel/marks/marked.ko in_module_init --sections-from ../sections
