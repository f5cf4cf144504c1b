//! The C++ files of `llvm-plugin/`, inside the program.

macro_rules! files {
    ($($path:literal),* $(,)?) => {
        &[$(($path, include_str!(concat!("../../llvm-plugin/", $path)))),*]
    };
}

/// Each with its path in that folder.
pub const FILES: &[(&str, &str)] = files![
    "Accesses.h",
    "Marks.h",
    "Observers.h",
    "Plugin.cpp",
    "VirtualCalls.h",
    "marks/Anchors.h",
    "marks/Record.h",
    "observe/Carriers.h",
    "observe/Hooks.h",
    "observe/IrPasses.h",
    "observe/Ledger.h",
    "observe/MachinePasses.h",
    "observe/Observe.h",
    "observe/Printer.h",
    "observe/Recovery.h",
    "observe/Tag.h",
    "observe/TailMerging.h",
];

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::FILES;

    #[test]
    fn no_file_is_left_out() {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("llvm-plugin");
        let mut folders = vec![root.clone()];
        while let Some(folder) = folders.pop() {
            for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
                if path.is_dir() {
                    folders.push(path);
                } else if path.extension().is_some_and(|ending| ending == "h" || ending == "cpp") {
                    assert!(FILES.iter().any(|(name, _)| root.join(name) == path), "{}", path.display());
                }
            }
        }
    }
}
