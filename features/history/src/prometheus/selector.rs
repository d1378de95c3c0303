//! Label matchers that narrow every built-in query, as to one cluster of several.

use std::fmt;
use std::str::FromStr;

use crate::notes::quoted;

/// The longer ones come first, since `=` begins `=~`.
const OPERATORS: [&str; 4] = ["=~", "!~", "!=", "="];
/// Each query repeats the selector several times, and must fit in a URL.
const MAX_BYTES: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq)]
struct Matcher {
    label: String,
    operator: &'static str,
    value: String,
}

/// Displays as PromQL, without the braces. It is parsed and written anew, so that it cannot change a query.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selector(Vec<Matcher>);

impl Selector {
    /// Whether it lets several values of this label pass on purpose, by a pattern.
    pub(super) fn has_pattern_for(&self, label: &str) -> bool {
        self.0.iter().any(|matcher| matcher.label == label && matcher.operator == "=~")
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

pub(super) fn is_label_name(text: &str) -> bool {
    text.starts_with(|first: char| !first.is_ascii_digit())
        && text.chars().all(|character| character.is_ascii_alphanumeric() || character == '_')
}

/// The value that `text` begins with, and what follows it. A shell often takes the quotes away.
fn value_of(text: &str) -> Option<(String, &str)> {
    if text.starts_with('"') {
        let mut strings = serde_json::Deserializer::from_str(text).into_iter::<String>();
        let value = strings.next()?.ok()?;
        return Some((value, &text[strings.byte_offset()..]));
    }
    if let Some(quoted) = text.strip_prefix('\'') {
        return quoted.split_once('\'').map(|(value, rest)| (value.to_owned(), rest));
    }
    let (value, rest) = text.split_at(text.find(',').unwrap_or(text.len()));
    let value = value.trim_end();
    let is_one_word = !value.is_empty() && !value.contains([' ', '"', '\'', '=', '{', '}']);
    is_one_word.then(|| (value.to_owned(), rest))
}

/// The matcher that `text` begins with, and what follows its comma.
fn matcher_of(text: &str) -> Option<(Matcher, &str)> {
    let (label, rest) = text.split_at(text.find(['=', '!'])?);
    let label = Some(label.trim()).filter(|label| is_label_name(label) && *label != "__name__")?;
    let operator = OPERATORS.into_iter().find(|operator| rest.starts_with(operator))?;
    let (value, rest) = value_of(rest[operator.len()..].trim_start())?;
    let rest = if rest.trim().is_empty() { "" } else { rest.trim_start().strip_prefix(',')? };
    Some((Matcher { label: label.to_owned(), operator, value }, rest.trim_start()))
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.len() > MAX_BYTES {
            return Err(format!("it is longer than {MAX_BYTES} bytes"));
        }
        let text = text.trim();
        let mut rest = text.strip_prefix('{').and_then(|it| it.strip_suffix('}')).unwrap_or(text).trim();
        let mut matchers = Vec::new();
        while !rest.is_empty() {
            let (matcher, after) = matcher_of(rest).ok_or_else(|| {
                format!(
                    r#"{} is not a label matcher; write it like cluster="prod",env!="test""#,
                    quoted(rest)
                )
            })?;
            matchers.push(matcher);
            rest = after;
        }
        Ok(Self(matchers))
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, Matcher { label, operator, value }) in self.0.iter().enumerate() {
            let comma = if position == 0 { "" } else { "," };
            // A JSON string is also one of PromQL.
            write!(f, "{comma}{label}{operator}{}", serde_json::Value::from(value.as_str()))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matchers_are_written_anew_and_anything_else_is_refused() {
        for (given, written) in [
            (r#"cluster="prod""#, Some(r#"cluster="prod""#)),
            (r#" { cluster = 'prod' , env !~ "te.*", } "#, Some(r#"cluster="prod",env!~"te.*""#)),
            ("cluster=eu-1,env=prod", Some(r#"cluster="eu-1",env="prod""#)),
            (r#"a="x\"}) or up{b,=\\""#, Some(r#"a="x\"}) or up{b,=\\""#)),
            ("{}", Some("")),
            ("prod", None),
            ("cluster=", None),
            (r#"a="x"} or up{b="y""#, None),
            (r#"a="x" b="y""#, None),
            (r#"__name__="up""#, None),
            (r#"1a="x""#, None),
            (r#"="x""#, None),
        ] {
            let parsed = given.parse::<Selector>().ok().map(|selector| selector.to_string());
            assert_eq!(parsed.as_deref(), written, "{given}");
        }
    }
}
