//! Tells what each line of the engine's account of a plan means, so that it can be coloured.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    /// The line that names a resource and its fate.
    Heading,
    Added,
    Removed,
    Changed,
    Plain,
}

pub fn marked(text: &str) -> impl Iterator<Item = (Mark, &str)> {
    // Inside a heredoc, a `-` may be the document's own. The engine's marks stand left of its text.
    let mut heredoc_column = None;
    text.trim_matches('\n').lines().map(move |line| {
        let words = line.trim_start_matches(' ');
        let indent = line.len() - words.len();
        let mark = match words.split(' ').next().unwrap_or_default() {
            _ if heredoc_column.is_some_and(|column| indent > column + 2) => Mark::Plain,
            "+" => Mark::Added,
            "-" | "-/+" | "+/-" => Mark::Removed,
            "~" => Mark::Changed,
            "#" if indent == 2 => Mark::Heading,
            _ => Mark::Plain,
        };
        if heredoc_column.is_some_and(|column| indent <= column && words.starts_with("EOT")) {
            heredoc_column = None;
        } else if heredoc_column.is_none() && line.trim_end_matches(" # forces replacement").ends_with("<<-EOT") {
            heredoc_column = Some(if mark == Mark::Plain { indent } else { indent + 2 });
        }
        (mark, line)
    })
}

#[cfg(test)]
mod tests {
    use super::Mark::{Added, Changed, Heading, Plain, Removed};

    #[test]
    fn a_list_item_in_a_heredoc_is_not_a_removal() {
        let text = [
            "  # a.b will be updated in-place",
            "      ~ input = <<-EOT",
            "            - kept",
            "          - - old",
            "          + - new",
            "        EOT",
            "      ~ tags = {",
            "              - team = 1",
        ];
        let marks: Vec<_> = super::marked(&text.join("\n")).map(|(mark, _)| mark).collect();
        assert_eq!(marks, [Heading, Changed, Plain, Removed, Added, Plain, Changed, Removed]);
    }
}
