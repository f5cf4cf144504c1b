//! Maps in the formats of other tools.
