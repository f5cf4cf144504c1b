//! The options that a linker says that it has.

/// The long options that one linker has, without dashes and in the order of its `--help`.
#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
pub struct OptionNames {
    names: Vec<String>,
    /// GNU ld takes any unique prefix of a long option.
    takes_prefixes: bool,
}

impl OptionNames {
    pub fn from_help(help: &str, takes_prefixes: bool) -> OptionNames {
        let mut names = Vec::new();
        for line in help.lines().map(str::trim_start).filter(|line| line.starts_with('-')) {
            // The spellings come first, and two spaces set the description apart.
            let spellings = line.split("  ").next().unwrap_or_default();
            for word in spellings.split([' ', ',']).filter(|word| word.starts_with('-')) {
                let name = word.trim_start_matches('-').split(['=', '[', '<']).next().unwrap_or_default();
                if name.len() > 1 {
                    names.push(name.to_owned());
                }
            }
        }
        OptionNames { names, takes_prefixes }
    }

    pub fn contains(&self, name: &str) -> bool {
        self.names.iter().any(|known| known == name)
    }

    pub fn is_empty(&self) -> bool {
        self.names.is_empty()
    }

    /// The option that `prefix` abbreviates. If several could be meant, the linker refuses the command anyway.
    pub(super) fn expand(&self, prefix: &str) -> Option<&str> {
        if !self.takes_prefixes {
            return None;
        }
        self.names.iter().map(String::as_str).find(|name| name.starts_with(prefix))
    }
}
