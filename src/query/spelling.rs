//! Whether a name that another tool printed is that of a symbol.
//!
//! Each tool has its own demangler, and no two spell every name alike. For one symbol, perf prints
//! `f<1ul, std::string>::{lambda(int)#1}::operator()`, and ours may have `(unsigned long)1` and the string's whole type.
//! They do agree on the path outside the brackets, and take their identifiers from the same symbol.

use std::borrow::Cow;

use super::names::{demangled, demangled_path};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Likeness {
    /// The paths are the same, and each word in the brackets is one of the symbol's.
    Similar,
    /// They differ at most in spaces and in Rust's hashes.
    Same,
}

/// The words that a demangler writes for a letter or two of a symbol.
const ABBREVIATED: &str = "std allocator basic_string string char_traits basic_istream basic_ostream basic_iostream istream \
    ostream iostream operator new delete co_await anonymous namespace lambda unnamed type abi clone auto decltype nullptr \
    parm sizeof alignof true false const volatile restrict noexcept virtual non covariant return thunk to TLS wrapper init \
    function for transaction default arg this throw literal static_cast __vector _Complex closure shim vtable reify impl as \
    dyn fn mut unsafe extern";
/// The same for types. Two instances of a template may differ in nothing else.
const BUILT_IN_TYPES: &str = "void bool char signed unsigned short int long float double wchar_t char8_t char16_t char32_t \
    __int128 __float128 _Float16 str u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize f32 f64";

pub fn compare(printed: &str, symbol: &[u8]) -> Option<Likeness> {
    let symbol = str::from_utf8(symbol).ok()?;
    let printed = without_version(printed);
    let symbol = without_version(symbol);
    if printed == symbol {
        return Some(Likeness::Same);
    }
    if printed.ends_with("@plt") != symbol.ends_with("@plt") {
        return None;
    }
    let printed = printed.trim_end_matches("@plt");
    let symbol = symbol.trim_end_matches("@plt");
    if !symbol.starts_with("_Z") && !symbol.starts_with("_R") {
        return None;
    }
    // This rules out nearly every wrong symbol without demangling it.
    let printed = plain(printed);
    let is_in_symbol = |word: &str| symbol.contains(word) || is_one_of(ABBREVIATED, word);
    if printed.is_ascii() && !identifiers(&printed).all(|word| is_in_symbol(word) || is_one_of(BUILT_IN_TYPES, word)) {
        return None;
    }
    let whole = demangled(symbol.as_bytes());
    let path = demangled_path(symbol.as_bytes());
    if [&whole, &path].iter().any(|own| own.split_whitespace().flat_map(str::chars).eq(letters(&printed))) {
        return Some(Likeness::Same);
    }
    if whole == symbol {
        // Our demangler gave up. The path's last identifier still stands in the symbol, after its length.
        let outline = outline(&printed);
        let last = identifiers(&outline).filter(|word| !is_one_of(ABBREVIATED, word)).last()?;
        return symbol.contains(&format!("{}{last}", last.len())).then_some(Likeness::Similar);
    }
    let has_types = identifiers(&printed).all(|word| !is_one_of(BUILT_IN_TYPES, word) || whole.contains(word));
    let abbreviates_a_type = ["Ss", "Si", "So", "Sd"].iter().any(|code| symbol.contains(code));
    ((has_types || abbreviates_a_type) && outline(&printed) == outline(&path)).then_some(Likeness::Similar)
}

/// Whether the last word of a name from DWARF is one of the symbol's. No more can be asked, since such a name may lack
/// its path, spell a closure or an `impl` in its own way, and leave out a prefix or a suffix, as in `__GI_write.part.0`.
pub fn resembles(printed: &str, symbol: &[u8]) -> bool {
    let outline = outline(&plain(without_version(printed).trim_end_matches("@plt")));
    let Some(last) = identifiers(&outline).last() else { return true };
    let own = demangled(symbol);
    let is_word = |word: &str| word.strip_suffix(last).is_some_and(|prefix| prefix.is_empty() || prefix.ends_with('_'));
    // The second test is for a symbol on which our demangler gives up.
    identifiers(&own).any(is_word) || own.contains(&format!("{}{last}", last.len()))
}

/// The name without Rust's hashes: `::h086b0cfd890a8ea9` at its end, and `[e28293b1aa0f68bd]` after a crate.
pub fn plain(name: &str) -> Cow<'_, str> {
    let is_hash = |text: &str| (12..=16).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    let name = name.rsplit_once("::h").filter(|(_, hash)| is_hash(hash)).map_or(name, |(path, _)| path);
    let mut parts = name.split('[');
    let mut plain = Cow::Borrowed(parts.next().unwrap_or_default());
    for part in parts {
        match part.split_once(']') {
            Some((hash, rest)) if is_hash(hash) => plain.to_mut().push_str(rest),
            _ => plain.to_mut().extend(["[", part]),
        }
    }
    plain
}

/// `free`, from `free@GLIBC_2.2.5` or `free@@GLIBC_2.2.5`.
fn without_version(name: &str) -> &str {
    if name.ends_with("@plt") { name } else { name.split_once('@').map_or(name, |(name, _)| name) }
}

fn is_one_of(words: &str, word: &str) -> bool {
    words.split(' ').any(|known| known == word)
}

fn letters(text: &str) -> impl Iterator<Item = char> {
    text.chars().filter(|letter| !letter.is_whitespace())
}

fn identifiers(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    words.filter(|word| word.starts_with(|first: char| !first.is_ascii_digit()))
}

/// The identifiers outside all brackets, with an operator's sign, joined by `:`.
fn outline(name: &str) -> String {
    let mut outline = String::new();
    let mut depth = 0usize;
    let mut rest = name;
    while let Some(letter) = rest.chars().next() {
        let mut length = letter.len_utf8();
        if let Some(sign) = rest.strip_prefix("operator").and_then(operator_sign) {
            length = "operator".len() + sign.len();
            if depth == 0 {
                outline.push_str(&rest[..length]);
            }
        } else if rest.starts_with("->") {
            length = 2;
        } else if "<([{".contains(letter) {
            depth += 1;
        } else if ">)]}".contains(letter) {
            depth = depth.saturating_sub(1);
        } else if depth == 0 {
            outline.push(letter);
        }
        rest = &rest[length..];
    }
    // One demangler writes `std::ostream` where another writes `std::basic_ostream<...>`.
    let outline = outline.replace(":basic_", ":").replace("~basic_", "~");
    let words = outline.split([':', ' ', '&']);
    words.filter(|word| !matches!(*word, "" | "const" | "volatile")).collect::<Vec<_>>().join(":")
}

/// The signs that could be taken for brackets, the longest first.
fn operator_sign(text: &str) -> Option<&'static str> {
    ["<=>", "<<=", ">>=", "->*", "<<", ">>", "<=", ">=", "->", "()", "[]", "<", ">"]
        .into_iter()
        .find(|sign| text.starts_with(sign))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_demanglers_names_are_known() {
        for (printed, symbol) in [
            ("(anonymous namespace)::hidden", "_ZN12_GLOBAL__N_16hiddenEi"),
            ("main::{lambda(int)#1}::operator()", "_ZZ4mainENKUliE_clEi"),
            ("f<1ul>", "_Z1fILm1EEvv"),
            ("std::ostream::put", "_ZNSo3putEc"),
            ("V::operator<< <int>", "_ZN1VlsIiEEvT_"),
            ("ns::work@plt", "_ZN2ns4workEi@plt"),
            ("cfree@GLIBC_2.2.5", "cfree"),
            ("app::main::h0123456789abcdef", "_ZN3app4main17h0123456789abcdefE"),
            ("app[e28293b1aa0f68bd]::main", "_RNvCs1234_3app4main"),
        ] {
            assert!(compare(printed, symbol.as_bytes()).is_some(), "{printed}");
        }
    }

    #[test]
    fn other_functions_are_not_taken_for_it() {
        for (printed, symbol) in [
            ("work", "_ZN2ns4workEi"),
            ("work", "work.cold"),
            ("ns::work", "_ZN2ns4workEi@plt"),
            ("both<long>", "_Z4bothIiEvv"),
            ("V::operator-", "_ZN1VplEi"),
            ("V::operator<", "_ZN1VgtEi"),
        ] {
            assert_eq!(compare(printed, symbol.as_bytes()), None, "{printed}");
        }
    }
}
