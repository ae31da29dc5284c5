//! Makes any bytes safe to show. The escapes for characters are JSON's, so JSON stays JSON.

/// One line's worth: line breaks are escaped too, and only tabs are not.
pub fn escape(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            let reorders = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
            match character {
                '\t' => text.push('\t'),
                '\n' => text.push_str("\\n"),
                '\r' => text.push_str("\\r"),
                _ if character.is_control() || reorders => {
                    text += &format!("\\u{:04x}", u32::from(character));
                }
                _ => text.push(character),
            }
        }
        text += &chunk.invalid().escape_ascii().to_string();
    }
    text
}
