//! A file of text that is made on demand.

/// What one reader has of such a file.
#[derive(Debug, Default)]
pub struct Text(String);

impl Text {
    /// At most `len` bytes at `offset`. A read from the start has `make` give the text afresh, so
    /// that the pieces of one reading agree.
    pub fn read(&mut self, offset: u64, len: usize, make: impl FnOnce() -> String) -> &[u8] {
        if offset == 0 || self.0.is_empty() {
            self.0 = make();
        }
        let rest = &self.0.as_bytes()[offset.min(self.0.len() as u64) as usize..];
        &rest[..rest.len().min(len)]
    }
}
