//! Any prebuilt plan is refused or read, even under a checksum that matches. Start from what `laplan build` writes.
#![no_main]

use executor::Plan;

/// The magic number and the format.
const HEADER_BYTES: usize = 12;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((header, body)) = bytes.split_at_checked(HEADER_BYTES + blake3::OUT_LEN) else { return };
    let signed = [&header[..HEADER_BYTES], blake3::hash(body).as_bytes(), body].concat();
    if let Err(error) = Plan::from_bytes(&signed).and_then(|plan| plan.model()) {
        assert!(!error.to_string().is_empty());
    }
});
