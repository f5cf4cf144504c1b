//! A link of 3,000 objects for Windows and for macOS. Each object has 60 functions that call those of others.

use crate::Row;
use crate::measure::{Line, compare};
use crate::support::Scratch;
use crate::support::target::{APPLE_LLD, LD64, LLD_LINK, MINGW_GCC, MINGW_LLD, Target};

const OBJECTS: usize = 3000;
const FUNCTIONS: usize = 60;
/// One object is compiled with these in its names, and its copies get numbers in their place.
const OWN: &str = "QQQQ";
const NEXT: &str = "ZZZZ";

pub const ROWS: &[Row] = &[
    Row { name: "windows/lld-link", needs: &["clang-22", "lld-link-22"], measure: |dir| link(dir, LLD_LINK) },
    Row { name: "windows/mingw-lld", needs: &["clang-22", "ld.lld-22"], measure: |dir| link(dir, MINGW_LLD) },
    Row { name: "windows/gnu-ld", needs: &["x86_64-w64-mingw32-gcc"], measure: |dir| link(dir, MINGW_GCC) },
    Row { name: "macos/lld", needs: &["clang-22", "ld64.lld-22"], measure: |dir| link(dir, APPLE_LLD) },
    Row { name: "macos/ld64", needs: &["clang-22", "ld64.apple"], measure: |dir| link(dir, LD64) },
];

fn write_objects(dir: &Scratch, target: Target) -> String {
    let mut source = format!("int data_{OWN}[64];\n");
    for n in 0..FUNCTIONS {
        source += &format!("int function_{NEXT}_{n}(int);\n");
        source += &format!(
            "int function_{OWN}_{n}(int x) {{\n if (x > {n}) x += function_{NEXT}_{n}(x - data_{OWN}[x & 63]);\n"
        );
        source += &format!(" for (int i = 0; i < x; i += {}) data_{OWN}[i & 63] ^= x * {n};\n return x; }}\n", n + 1);
    }
    let template = dir.read(target.compile(dir, "template.c", &source, "-ffunction-sections"));
    let mut names = String::new();
    for number in 0..OBJECTS {
        let mut object = template.clone();
        for (blank, value) in [(OWN, number), (NEXT, (number + 1) % OBJECTS)] {
            for at in memchr::memmem::find_iter(&template, blank) {
                object[at..][..blank.len()].copy_from_slice(format!("{value:04}").as_bytes());
            }
        }
        dir.write(format!("{number}.o"), object);
        names += &format!("{number}.o\n");
    }
    names
}

fn link(dir: &Scratch, target: Target) -> String {
    target.write_libraries(dir);
    dir.write("objects.rsp", write_objects(dir, target));
    let arguments = match target {
        LLD_LINK => "/entry:main /subsystem:console /out:app",
        MINGW_LLD | MINGW_GCC => "-m i386pep -e main -o app",
        _ => "-arch arm64 -platform_version macos 12.0 12.0 -syslibroot sdk -lSystem -o app",
    };
    let mut rows = Vec::new();
    for (title, statement) in [("no marks", ""), ("one mark", "LDMARK(\"here\");")] {
        let calls: String =
            (0..FUNCTIONS).map(|n| format!("int function_0000_{n}(int); x += function_0000_{n}(x);")).collect();
        let main = format!(
            "#include \"ldmark.h\"\nvoid __main(void) {{}} int main(int x, char **words) {{ {statement} {calls} return x; }}"
        );
        target.compile(dir, "main.c", &main, "");
        let bare = format!("{} main.o @objects.rsp {arguments}", target.ld());
        let wrapped = Line::split(&format!("ldmark-ld --ldmark-strict --ldmark-linker={bare}"));
        let rounds = if target.is_lld() { 15 } else { 3 };
        rows.push(format!("{title}: {}", compare(dir, &Line::split(&bare), &wrapped, rounds)));
    }
    rows.join("\n")
}
