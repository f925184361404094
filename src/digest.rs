//! SHA-256 digests, as hex.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use sha2::{Digest, Sha256};

/// Digests a sequence of parts, so that moving text from one part to the next changes the result.
#[derive(Clone, Default)]
pub struct Hasher(Sha256);

impl Hasher {
    pub fn add(&mut self, part: impl AsRef<[u8]>) {
        self.0.update((part.as_ref().len() as u64).to_le_bytes());
        self.0.update(part);
    }

    pub fn finish(self) -> String {
        hex(&self.0.finalize())
    }
}

pub fn of_parts<P: AsRef<[u8]>>(parts: impl IntoIterator<Item = P>) -> String {
    let mut hasher = Hasher::default();
    parts.into_iter().for_each(|part| hasher.add(part));
    hasher.finish()
}

/// What `sha256sum` prints.
pub fn of_file(path: &Path) -> io::Result<String> {
    let (mut file, mut hasher, mut buffer) = (File::open(path)?, Sha256::new(), vec![0; 64 * 1024]);
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(hex(&hasher.finalize())),
            read => hasher.update(&buffer[..read]),
        }
    }
}

/// Go's directory hash, which provider lock files spell `h1:`.
pub fn of_package(dir: &Path) -> io::Result<String> {
    use base64::Engine;
    let mut files = Vec::new();
    for entry in walkdir::WalkDir::new(dir).follow_links(true) {
        let entry = entry?;
        if entry.file_type().is_file() {
            files.push((entry.relative_path().display().to_string(), of_file(entry.path())?));
        }
    }
    files.sort();
    let listing: String = files.iter().map(|(name, digest)| format!("{digest}  {name}\n")).collect();
    Ok(format!("h1:{}", base64::engine::general_purpose::STANDARD.encode(Sha256::digest(listing))))
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
