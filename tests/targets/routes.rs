//! The ways to put ldmark before these linkers.

use crate::support::target::{APPLE_LLD, LD64, LLD_LINK, MINGW_GCC, MINGW_LLD, OUTPUT, Target};
use crate::support::{Scratch, Trial, repository, search_path};
use crate::{MARKED_MAIN, every_target, trials};

pub fn all() -> Vec<Vec<Trial>> {
    let with_cargo = |target: Target| {
        target.trial("routes::cargo", [target.runner_needs(), vec!["cross-cargo".into()]].concat(), cargo)
    };
    vec![
        trials("routes::the_shims", &every_target(), the_shims),
        trials("routes::ld_path", &[MINGW_LLD, APPLE_LLD], ld_path),
        trials("routes::called_directly", &[MINGW_GCC, MINGW_LLD, LLD_LINK, APPLE_LLD, LD64], called_directly),
        trials("routes::microsofts_response_files", &[LLD_LINK], microsofts_response_files),
        [MINGW_GCC, APPLE_LLD]
            .map(|target| target.trial("routes::cmake", vec!["cmake".into(), "make".into()], cmake))
            .into(),
        [LLD_LINK, APPLE_LLD].map(with_cargo).into(),
    ]
}

fn the_shims(dir: &Scratch, target: Target) {
    target.compile(dir, "main.c", MARKED_MAIN, "");
    dir.run(target.link_command(r#"-B"$(ldmark shims)" main.o"#));
    target.assert_marked(dir, &[("main", 1)]);
}

fn ld_path(dir: &Scratch, target: Target) {
    target.compile(dir, "main.c", MARKED_MAIN, "");
    dir.run(target.link_command(r#"--ld-path="$(command -v ldmark-ld)" main.o"#));
    target.assert_marked(dir, &[("main", 1)]);
}

/// As `LD=ldmark-ld` does, and with the output's default name.
fn called_directly(dir: &Scratch, target: Target) {
    target.compile(dir, "main.c", &format!("{MARKED_MAIN} void __main(void) {{}}"), "");
    let (arguments, output) = match target {
        MINGW_GCC => ("-e main", "a.exe"),
        MINGW_LLD => ("-m i386pep -e main", "a.exe"),
        LLD_LINK => ("/entry:main", "main.exe"),
        _ => ("-arch arm64 -platform_version macos 12.0 12.0 -syslibroot sdk -lSystem", "a.out"),
    };
    dir.run(format!("LDMARK_LINKER={} ldmark-ld --ldmark-strict main.o {arguments}", target.ld()));
    dir.run(format!("mv {output} {OUTPUT} && mv {output}.ldmark.json {OUTPUT}.ldmark.json"));
    target.assert_marked(dir, &[("main", 1)]);
}

/// In these a backslash and a single quote are plain bytes. The long one has to be passed on in a file of ours.
fn microsofts_response_files(dir: &Scratch, target: Target) {
    target.compile(dir, "main.c", MARKED_MAIN, "");
    dir.run(r#"mv main.o "it's a\b.o""#);
    let text = format!("\"it's a\\b.o\" /entry:main\r\n/OUT:{OUTPUT} --ldmark-strict {}", "/nologo ".repeat(20_000));
    dir.write("narrow.rsp", &text);
    dir.write("wide.rsp", format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    for file in ["narrow.rsp", "wide.rsp"] {
        dir.run(format!("rm -f {OUTPUT}* && ldmark-ld --ldmark-linker={} @{file}", target.ld()));
        target.assert_marked(dir, &[("main", 1)]);
    }
}

/// Writes the files of a recipe in docs/targets.md, each of which names itself in its first line, and returns its commands.
fn set_up_recipe(dir: &Scratch, heading: &str) -> String {
    let page = std::fs::read_to_string(repository().join("docs/targets.md")).unwrap();
    let section = page.split("\n## ").find(|section| section.starts_with(heading)).expect(heading);
    let mut commands = String::from("set -e\n");
    for block in section.split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("sh", text) => commands += text,
            (_, text) => dir.write(text.split_whitespace().nth(1).unwrap(), text),
        }
    }
    commands
}

fn cmake(dir: &Scratch, target: Target) {
    let (heading, program) =
        if target.is_apple() { ("CMake for macOS", "app") } else { ("CMake for Windows", "app.exe") };
    dir.write("main.c", MARKED_MAIN);
    dir.run(format!("cp -r '{}/wrapper-scripts' .", repository().display()));
    dir.run(format!("export SDKROOT=\"$PWD/sdk\"\n{}", set_up_recipe(dir, heading)));
    dir.run(format!("cp build/{program} {OUTPUT} && cp build/{program}.ldmark.json {OUTPUT}.ldmark.json"));
    target.assert_marked(dir, &[("main", 1)]);
}

const RUST_PROGRAM: &str = r#"#![no_std]
    #![no_main]
    use ldmark_runtime::{Table, mark, reserve};
    reserve!(4096);
    #[panic_handler] fn panic(_: &core::panic::PanicInfo) -> ! { loop {} }
    #[unsafe(no_mangle)] pub extern "C" fn main() -> i32 {
        mark!("ready", value = 42);
        let Some(mark) = Table::own().marks().next() else { return 1 };
        let distance = mark.address.wrapping_sub(main as *const () as usize);
        if distance < 64 { mark.value.unwrap_or(2) as i32 } else { 3 }
    }
    // With no C library, these have to come from somewhere.
    #[unsafe(no_mangle)] unsafe extern "C" fn memset(to: *mut u8, byte: i32, size: usize) -> *mut u8 {
        (0..size).for_each(|at| unsafe { to.add(at).write_volatile(byte as u8) });
        to
    }
    #[unsafe(no_mangle)] unsafe extern "C" fn memcpy(to: *mut u8, from: *const u8, size: usize) -> *mut u8 {
        (0..size).for_each(|at| unsafe { to.add(at).write_volatile(*from.add(at)) });
        to
    }
    #[unsafe(no_mangle)] unsafe extern "C" fn bzero(to: *mut u8, size: usize) { unsafe { memset(to, 0, size) }; }
    #[unsafe(no_mangle)] extern "C" fn __CxxFrameHandler3() {}
    #[unsafe(no_mangle)] extern "C" fn rust_eh_personality() {}
"#;

fn cargo(dir: &Scratch, target: Target) {
    let (triple, flags, program) = match target {
        LLD_LINK => {
            ("x86_64-pc-windows-msvc", r#""-Clink-args=/entry:main /subsystem:console /nodefaultlib""#, "app.exe")
        }
        _ => ("aarch64-apple-darwin", r#""-Clink-arg=-lSystem""#, "app"),
    };
    let runtime = repository().join("runtime");
    let profile = "[profile.release]\npanic = \"abort\"\nlto = true";
    let dependency = format!("ldmark-runtime = {{ path = {runtime:?} }}");
    dir.write(
        "Cargo.toml",
        format!("[package]\nname = \"app\"\nedition = \"2024\"\n[workspace]\n{profile}\n[dependencies]\n{dependency}"),
    );
    set_up_recipe(dir, "Cargo");
    dir.write("src/main.rs", RUST_PROGRAM);
    let cargo = search_path().iter().find_map(|folder| folder.join("cross-cargo").canonicalize().ok()).unwrap();
    let settings = format!(
        "RUSTC={:?} SDKROOT=\"$PWD/sdk\" LDMARK_STRICT=1 LDMARK_LINKER={}",
        cargo.with_file_name("rustc"),
        target.ld()
    );
    dir.run(format!(
        "{settings} {cargo:?} build --offline --release --target {triple} --config 'build.rustflags=[{flags}]'"
    ));
    let built = format!("target/{triple}/release/{program}");
    assert_eq!(dir.map(&built).only("ready").function, "main");
    dir.run(format!("cp {built} {OUTPUT}"));
    assert_eq!(target.execute(dir), 42);
}
