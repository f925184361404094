//! Finds the `${{ }}` expressions in a string.

pub enum Piece<'a> {
    Literal(&'a str),
    Expression(&'a str),
}

/// Fails with the text of an expression that is never closed.
pub fn split(text: &str) -> Result<Vec<Piece<'_>>, &str> {
    let (mut pieces, mut rest) = (Vec::new(), text);
    while let Some(at) = rest.find("${{") {
        let inner = &rest[at + 3..];
        if let Some(before) = rest[..at].strip_suffix('$') {
            pieces.extend([Piece::Literal(before), Piece::Literal("${{")]);
            rest = inner;
            continue;
        }
        let end = closing(inner).ok_or(&rest[at..])?;
        pieces.extend([Piece::Literal(&rest[..at]), Piece::Expression(inner[..end].trim())]);
        rest = &inner[end + 2..];
    }
    pieces.push(Piece::Literal(rest));
    Ok(pieces)
}

/// Where `}}` stands outside any string or map literal.
fn closing(text: &str) -> Option<usize> {
    let (mut depth, mut quote, mut escaped) = (0_usize, None, false);
    for (at, c) in text.char_indices() {
        match (quote, c) {
            (Some(_), _) if escaped => escaped = false,
            (Some(_), '\\') => escaped = true,
            (Some(open), _) if c == open => quote = None,
            (None, '\'' | '"') => quote = Some(c),
            (None, '{') => depth += 1,
            (None, '}') if depth > 0 => depth -= 1,
            (None, '}') if text[at..].starts_with("}}") => return Some(at),
            _ => {}
        }
    }
    None
}
