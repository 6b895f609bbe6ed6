//! Texts that are dense in what the rules treat specially.

use std::fmt;

use arbitrary::{Arbitrary, Result, Unstructured};

const MAX_BYTES: usize = 1200;
const CHARACTERS: &str =
    " \t\r\n\u{1c}\u{a0}\u{3000}.!?…؟।۔。！？,:;，、\"')]”’»*-–/_a1é\u{301}कี桥１٣🔭";
const PHRASES: [&str; 8] =
    ["The bridge ", "opened", "1,000.50", ". ", ".\" ", "Haute-Loire", "大桥全长", "<pad>"];

pub struct Text(pub String);

impl<'a> Arbitrary<'a> for Text {
    fn arbitrary(input: &mut Unstructured<'a>) -> Result<Self> {
        let mut text = String::new();
        while text.len() < MAX_BYTES && input.int_in_range(0..=31)? > 0 {
            let piece: String = match input.int_in_range(0..=7)? {
                0 => input.arbitrary::<char>()?.into(),
                1..=3 => (*input.choose(&PHRASES)?).into(),
                _ => input.choose_iter(CHARACTERS.chars().collect::<Vec<_>>())?.into(),
            };
            // Repeats reach the limits on a sentence's size.
            let count = if input.ratio(15, 16)? { 1 } else { input.int_in_range(2..=255)? };
            text.push_str(&piece.repeat(count));
        }
        text.truncate(text.floor_char_boundary(MAX_BYTES));
        Ok(Self(text))
    }
}

impl fmt::Debug for Text {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}
