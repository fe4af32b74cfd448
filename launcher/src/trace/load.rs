//! Reads a trace file or a log of state lines, whichever the text is.

use super::timeline::Timeline;
use super::{chrome, state_lines};

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("it is empty; a trace file stays empty until its run has ended")]
    Empty,
    #[error(transparent)]
    TraceFile(#[from] chrome::ReadError),
    #[error(transparent)]
    StateLines(#[from] state_lines::ReadError),
}

pub fn load(text: &str) -> Result<Timeline, LoadError> {
    let text = text.trim();
    if text.is_empty() {
        return Err(LoadError::Empty);
    }
    if !text.starts_with('{') {
        return Ok(state_lines::read(text)?.into());
    }
    // A log may begin with JSON that the program printed.
    chrome::read(text).or_else(|error| match state_lines::read(text) {
        Ok(log) => Ok(log.into()),
        Err(_) => Err(error.into()),
    })
}
