//! What the tables and the marks of a link are made from.

use crate::format::Image;
use crate::inputs::Index;
use crate::place::Placement;

/// A finished link.
#[derive(Clone, Copy)]
pub struct Linked<'a> {
    pub index: &'a Index<'a>,
    pub placement: &'a Placement,
    pub image: &'a Image<'a>,
}
