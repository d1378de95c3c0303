//! The account of what was dropped, ignored or assumed on the way in.

use std::collections::{BTreeMap, HashMap};

use icu_normalizer::ComposingNormalizerBorrowed;

/// Remarks past this many are only counted, so that a file cannot flood the terminal.
const MAX_REMARKS: usize = 20;
const MAX_QUOTED_CHARS: usize = 80;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Topic {
    NotFinite,
    Negative,
    TooLarge,
    Duplicate,
    Conflict,
    EmptyNamespace,
    Lookalike,
    LookalikeWorkload,
    UnnamedWorkload,
    SkippedLine,
    Unlabelled,
    Stray,
    OutsideRange,
}

impl Topic {
    fn sentence(self, count: u64) -> String {
        let (s, is) = if count == 1 { ("", "is") } else { ("s", "are") };
        match self {
            Topic::NotFinite => format!("Dropped {count} value{s} that {is} NaN, infinite or not available"),
            Topic::Negative => format!("Dropped {count} negative value{s}"),
            Topic::TooLarge => format!("Dropped {count} value{s} above 2^63"),
            Topic::Duplicate => format!("Counted {count} duplicate sample{s} once"),
            Topic::Conflict => {
                format!("Kept the highest value, not the sum, for {count} conflicting duplicate{s}")
            }
            Topic::EmptyNamespace => format!("Left out {count} namespace{s} without a usable value"),
            Topic::Lookalike => format!("Kept apart {count} pair{s} of namespaces whose names look alike"),
            Topic::LookalikeWorkload => {
                format!("Kept apart {count} pair{s} of workloads whose names look alike")
            }
            Topic::UnnamedWorkload => format!("Counted {count} row{s} without a workload as an unnamed one"),
            Topic::SkippedLine => format!("Skipped {count} line{s} of titles, comments or totals"),
            Topic::Stray => {
                format!("Dropped {count} value{s} dated in the future, or far from all the others")
            }
            Topic::OutsideRange => {
                format!("Dropped {count} value{s} from outside the range that was asked for")
            }
            Topic::Unlabelled => format!("Ignored {count} series without a namespace label"),
        }
    }
}

#[derive(Debug, Default)]
pub struct Notes {
    /// The file or server being read, if any.
    pub origin: String,
    /// The line being read, or 0.
    pub line: u64,
    tallies: BTreeMap<Topic, (u64, String)>,
    remarks: Vec<String>,
    more_remarks: u64,
}

impl Notes {
    /// Counts something that happened at the place being read.
    pub fn count(&mut self, topic: Topic) {
        let place = || match self.line {
            0 => self.origin.clone(),
            line => format!("{}:{line}", self.origin),
        };
        self.tallies.entry(topic).or_insert_with(|| (0, place())).0 += 1;
    }

    pub fn count_at(&mut self, topic: Topic, place: impl FnOnce() -> String) {
        self.tallies.entry(topic).or_insert_with(|| (0, place())).0 += 1;
    }

    /// Names are taken as written, so a slip in a spreadsheet splits a namespace's history in two.
    pub fn count_lookalikes(&mut self, names: &[String]) {
        let mut seen = HashMap::new();
        for name in names {
            if let Some(other) = seen.insert(look_of(name), name) {
                self.count_at(Topic::Lookalike, || format!("{} and {}", quoted(other), quoted(name)));
            }
        }
    }

    /// As [`Self::count_lookalikes`], for workloads, each with the number of its namespace.
    pub fn count_lookalike_workloads<'a>(&mut self, workloads: impl Iterator<Item = (usize, &'a str)>) {
        let mut seen = HashMap::new();
        for (namespace, name) in workloads {
            if let Some(other) = seen.insert((namespace, look_of(name)), name).filter(|other| *other != name)
            {
                self.count_at(Topic::LookalikeWorkload, || format!("{} and {}", quoted(other), quoted(name)));
            }
        }
    }

    /// Says something about the file being read, once.
    pub fn remark(&mut self, text: &str) {
        let remark = format!("{}: {text}.", self.origin);
        if self.remarks.contains(&remark) {
            return;
        }
        if self.remarks.len() < MAX_REMARKS {
            self.remarks.push(remark);
        } else {
            self.more_remarks += 1;
        }
    }

    pub fn into_sentences(self) -> Vec<String> {
        let tallies = self.tallies.into_iter().map(|(topic, (count, place))| match count {
            _ if place.is_empty() => format!("{}.", topic.sentence(count)),
            1 => format!("{} ({place}).", topic.sentence(count)),
            _ => format!("{} (first: {place}).", topic.sentence(count)),
        });
        let more =
            (self.more_remarks > 0).then(|| format!("{} more notes are not shown.", self.more_remarks));
        tallies.chain(self.remarks).chain(more).collect()
    }
}

/// A name without what the eye passes over.
fn look_of(name: &str) -> String {
    let mut look = ComposingNormalizerBorrowed::new_nfkc().normalize(name).to_lowercase();
    look.retain(|character| character.is_alphanumeric() || character == '-');
    look
}

/// Outside text for a message: short, and with no control character left to act on a terminal.
pub fn quoted(text: impl AsRef<[u8]>) -> String {
    format!("`{}`", printable(text.as_ref(), MAX_QUOTED_CHARS))
}

pub fn printable(text: &[u8], max_chars: usize) -> String {
    let mut shown = String::new();
    for (count, character) in String::from_utf8_lossy(text).chars().enumerate() {
        match character {
            _ if count == max_chars => return shown + "…",
            _ if character.is_control() => shown.extend(character.escape_default()),
            _ => shown.push(character),
        }
    }
    shown
}

pub fn instant(unix_millis: i64) -> String {
    jiff::Timestamp::from_millisecond(unix_millis)
        .map_or_else(|_| format!("unix time {}", unix_millis / 1000), |time| time.to_string())
}
