//! Trait objects, a `match` on an enum, formatting, and a panic that is caught.

use std::collections::BTreeMap;
use std::fmt::Debug;

#[derive(Debug)]
enum Token {
    Word(String),
    Number(f64),
    Sign(char),
}

fn token(text: &str) -> Token {
    match text.chars().next() {
        Some('0'..='9') => Token::Number(text.parse().unwrap()),
        Some(sign @ ('+' | '-' | '*' | '/' | '(' | ')')) => Token::Sign(sign),
        _ => Token::Word(text.to_uppercase()),
    }
}

fn main() {
    std::panic::set_hook(Box::new(|_| {}));
    let mut seen: BTreeMap<&str, Box<dyn Debug>> = BTreeMap::new();
    for text in "( größe + 2.5 ) * 1e3 / 7x".split(' ') {
        seen.insert(text, Box::new(std::panic::catch_unwind(|| token(text)).ok()));
    }
    println!("{seen:?}");
}
