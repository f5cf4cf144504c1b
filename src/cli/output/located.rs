//! A row whose addresses may be offsets, with the sections that they count from.

use std::borrow::Cow;

use serde::Serialize;

use crate::map::json_text::{JsonFields, append_field};

#[derive(Serialize)]
pub struct Located<'a, Row> {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub section: Option<Cow<'a, str>>,
    #[serde(flatten)]
    pub row: Row,
    /// These two are given only where something lies in another section than the record.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target_section: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub successor_sections: Vec<Cow<'a, str>>,
}

impl<Row: JsonFields> JsonFields for Located<'_, Row> {
    fn append_fields(&self, text: &mut Vec<u8>) {
        if let Some(object) = &self.object {
            append_field(text, "object", object);
        }
        if let Some(section) = &self.section {
            append_field(text, "section", section);
        }
        self.row.append_fields(text);
        if let Some(section) = &self.target_section {
            append_field(text, "target_section", section);
        }
        if !self.successor_sections.is_empty() {
            append_field(text, "successor_sections", &self.successor_sections);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::map::json_text::JsonText;
    use crate::map::rows::CallRow;
    use crate::map::{Call, Document};

    #[test]
    fn the_text_is_that_of_serde() {
        let map = Document::default();
        for name in [None, Some(Cow::from("a\"b"))] {
            let located = Located {
                object: name.clone(),
                section: name.clone(),
                row: CallRow::of(&map, &Call::default()),
                target_section: name.clone(),
                successor_sections: name.into_iter().collect(),
            };
            let mut text = Vec::new();
            located.append_to(&mut text);
            assert_eq!(String::from_utf8(text).unwrap(), serde_json::to_string(&located).unwrap());
        }
    }
}
