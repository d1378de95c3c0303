//! Reads the values of flags.

use std::time::Duration;

/// A mistake in the arguments that the parser cannot see.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct WrongCall(pub String);

/// Reads a number from `least` to `most`.
pub fn between(least: f64, most: f64) -> impl Fn(&str) -> Result<f64, String> + Clone {
    move |text| {
        text.parse()
            .ok()
            .filter(|number| (least..=most).contains(number))
            .ok_or_else(|| format!("it must be a number from {least} to {most}"))
    }
}

/// Reads `90s`, `5m` or `1h30m`, of at most a year.
pub fn duration(text: &str) -> Result<Duration, String> {
    let parsed =
        text.parse::<jiff::SignedDuration>().ok().and_then(|duration| Duration::try_from(duration).ok());
    parsed
        .filter(|duration| !duration.is_zero() && duration.as_secs() <= 366 * 86_400)
        .ok_or_else(|| "it must be a duration such as 500ms, 90s, 5m or 24h".to_owned())
}
