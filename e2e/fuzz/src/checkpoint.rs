//! A checkpoint whose checksum is right and whose content is not is refused, or can be served from.
//! Each input is tried as one of the present format, and as one of format 1.
#![no_main]

use tidemark_state::offline::snapshot_of;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    snapshot_of(bytes).ok();
    if let Ok(upgraded) = tidemark_storage::format1::checkpoint::upgrade(bytes) {
        snapshot_of(&upgraded).ok();
    }
});
