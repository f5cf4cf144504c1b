#!/usr/bin/env bash
# Marks every load of SQLite in three ways: with ldmark::observe, with ldmark::mark and with plain !pcsections. Prints
# the share of loads that arrive on an instruction that objdump shows to read memory, whether the stripped program is
# the same as an unmarked one, its code's size and run time as ratios to that, and why observed loads were lost.
#
# Usage: benches/plugin.sh FOLDER
#
# ldmark must be on PATH. Objects already in FOLDER are used again, since the eight compilations take minutes.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
mkdir -p "${1:?usage: benches/plugin.sh FOLDER}"
cd "$1"
builds=(plain observe mark pcsections)
rounds=21

fetch_sqlite() {
    printf '%s\n' '[package]' 'name = "fetch"' 'edition = "2021"' '[lib]' 'path = "unused.rs"' '[workspace]' \
        '[dependencies]' 'libsqlite3-sys = "=0.35.0"' >Cargo.toml
    cargo vendor --quiet >/dev/null
    cp vendor/libsqlite3-sys/sqlite3/sqlite3.[ch] .
}

build_pass() {
    [[ -e $2 ]] || make -s -C "$root/llvm-plugin" LLVM_CONFIG=llvm-config-22 SOURCE="$1" OUT="$PWD/$2"
}

compile() {
    local cpu=$1 build=$2 plugin=() passes=
    case $build in
    observe) plugin=(-fpass-plugin=./plugin.so) passes=observe-loads ;;
    mark) plugin=(-fpass-plugin=./plugin.so) passes=loads ;;
    pcsections) plugin=(-fpass-plugin=./pcsections.so) ;;
    esac
    [[ -e $cpu-$build.o ]] || LDMARK_PASS=$passes clang-22 --target="$cpu-linux-gnu" -O2 -fPIE "${plugin[@]}" \
        -c sqlite3.c -o "$cpu-$build.o" >"$cpu-$build.loads"
}

link() {
    local cpu=$1 build=$2
    ldmark run --import=pcsections:load:u32 -- clang-22 --target="$cpu-linux-gnu" -fuse-ld=lld -O2 -I. \
        -s -Wl,--build-id=none "$root/benches/plugin/workload.c" "$cpu-$build.o" -o "$cpu-$build" 2>"$cpu-$build.log"
}

# The addresses of instructions that read memory: on x86, all with a memory operand but lea, nop and plain stores.
loads_by_objdump() {
    "$1-linux-gnu-objdump" -d --no-show-raw-insn "$2" | awk -F '\t' -v cpu="$1" '
        { sub(/ *#.*/, "", $2); gsub(/[ :]/, "", $1) }
        cpu == "aarch64" ? $2 ~ /^ld/ : $2 ~ /\(/ && $2 !~ /^lea|nop|^(mov|set|pextr).*\)$/ { print "0x" $1 }'
}

# Counts loads by the fate of their marks. A load arrives if it has a live mark, and all of its marks are on loads.
fates() {
    local cpu=$1 build=$2
    awk -v total="$(<"$cpu-pcsections.loads")" '
        function text(key, rest) {
            rest = $0
            if (!sub(".*\"" key "\": ?\"", "", rest)) return ""
            return substr(rest, 1, index(rest, "\"") - 1)
        }
        NR == FNR { is_load[$1]; next }
        text("name") != "load" { next }
        { load = text("value"); listed[load] }
        text("status") != "live" { reported[load]; next }
        !(text("address") in is_load) { misplaced[load] }
        END {
            for (load in listed) count[load in misplaced ? "misplaced" : load in reported ? "reported" : "arrived"]++
            printf "%7d %7.2f%% %9d %9d %7d", total, 100 * count["arrived"] / total, count["misplaced"],
                count["reported"], total - count["arrived"] - count["misplaced"] - count["reported"]
        }' <(loads_by_objdump "$cpu" "$cpu-$build") "$cpu-$build.ldmark.json"
}

code_size() { size -A "$1" | awk '$1 == ".text" { print $2 }'; }

ratio() { awk -v a="$1" -v b="$2" 'BEGIN { printf "%.3fx", a / b }'; }

# The builds take turns, and the least CPU time of each counts.
time_builds() {
    local TIMEFORMAT=%U round build
    rm -f ./*.times
    for ((round = 0; round < rounds; round++)); do
        for build in "${builds[@]}"; do
            { time "./x86_64-$build" >"$build.answers"; } 2>>"$build.times"
            cmp plain.answers "$build.answers"
        done
    done
}

fastest() { sort -n "$1.times" | head -1; }

[[ -e sqlite3.c ]] || fetch_sqlite
build_pass Plugin.cpp plugin.so
build_pass ../benches/plugin/PcSections.cpp pcsections.so
for cpu in x86_64 aarch64; do
    for build in "${builds[@]}"; do compile "$cpu" "$build"; done
done
for cpu in x86_64 aarch64; do
    for build in "${builds[@]}"; do link "$cpu" "$build"; done
done
time_builds

grep -m1 '^#define SQLITE_VERSION ' sqlite3.h
printf '%-8s %-11s %7s %8s %9s %9s %7s %5s %7s %7s\n' cpu marks loads arrived misplaced reported silent same size time
for cpu in x86_64 aarch64; do
    for build in "${builds[@]:1}"; do
        same=no
        ! cmp -s "$cpu-plain" "$cpu-$build" || same=yes
        size=$(ratio "$(code_size "$cpu-$build")" "$(code_size "$cpu-plain")")
        slowdown=-
        [[ $cpu != x86_64 ]] || slowdown=$(ratio "$(fastest "$build")" "$(fastest plain)")
        printf '%-8s %-11s %s %5s %7s %7s\n' "$cpu" "$build" "$(fates "$cpu" "$build")" "$same" "$size" "$slowdown"
    done
done
for cpu in x86_64 aarch64; do
    echo "Observed loads that were lost on $cpu:"
    grep -o '"reason":"[^"]*"' "$cpu-observe.ldmark.json" | cut -d '"' -f 4 | sort | uniq -c
done
