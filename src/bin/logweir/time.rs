//! Times as people type them and read them. Inside they are milliseconds since the Unix epoch.

use anyhow::{Result, anyhow};
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, ZonedDateTime, civil};

/// A moment: with an offset, in local time, in milliseconds, or as a span before now.
pub fn parse_moment(text: &str) -> Result<i64> {
    if let Ok(millis) = text.parse() {
        return Ok(millis);
    }
    if let Ok(moment) = text.parse::<Timestamp>() {
        return Ok(moment.as_millisecond());
    }
    if let Ok(local) = text.parse::<civil::DateTime>() {
        return Ok(TimeZone::system()
            .to_zoned_datetime(local)?
            .timestamp()
            .as_millisecond());
    }
    parse_span_ago(text).map_err(|_| {
        anyhow!("expected a time such as 2027-01-31, 2027-01-31T09:30:00Z or 15m, or milliseconds")
    })
}

/// The moment that lies a span such as `15m` or `PT15M` before now.
pub fn parse_span_ago(text: &str) -> Result<i64> {
    let moment = ZonedDateTime::now().checked_sub(text.parse::<Span>()?.abs())?;
    Ok(moment.timestamp().as_millisecond())
}

pub fn show(millis: i64) -> String {
    Timestamp::from_millisecond(millis).map_or(millis.to_string(), |moment| format!("{moment:.3}"))
}
